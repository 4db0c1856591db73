"""A project as byzlab 0.2.0 left it, with its store and its reports."""

import shutil
from pathlib import Path

import pytest

from byzlab.cli import main
from byzlab.project.folder import Project
from support import ROOT, command, commit, mlflow_runs, report

RELEASE = "89717be"


@pytest.fixture(autouse=True)
def released(folder, trained):
    shutil.unpack_archive(ROOT / "tests/stores/project-0.2.0.tar.xz", filter="data")
    commit("As released")


def said(capsys, *words):
    assert main(words) == 0
    return capsys.readouterr().out


def test_it_opens_whole(capsys):
    store, runs = Project.open().store, report("mine")
    assert [store.require(key)["summary"]["loss"] for key in runs["key"]] == pytest.approx(list(runs["loss"]))
    assert "0 runs stored, 6 to train" in said(capsys, "plan")
    traced = said(capsys, "trace", "mine", "defense=multikrum")
    assert [key in traced for key in runs["key"]] == list(runs["defense"] == "multikrum")

    Path("params.yaml").write_text(Path("params.yaml").read_text().replace("byzantine: 4", "byzantine: 5"))
    assert "byzantine: 4 → 5" in said(capsys, "audit")

    said(capsys, "load")
    assert {run.data.tags["byzlab.key"] for run in mlflow_runs("mine")[1]} >= set(runs["key"])


def test_its_runs_can_be_adopted(capsys):
    """Their arithmetic is the same on every CPU."""
    assert "4 runs adopted" in said(capsys, "verify", "--adopt", "means")
    assert "4 runs stored, 0 to train" in said(capsys, "plan", "means")


def test_its_runs_from_another_machine_are_compared_with_its_code_from_git(capsys):
    if command("git", "cat-file", "-e", RELEASE, cwd=ROOT, check=False).returncode:
        pytest.skip("needs this repository's history")
    store = Project.open().store
    for record in map(store.require, report("means")["key"]):
        record["summary"]["error"] += 1e-9
        record["provenance"].update(device="another CPU", commit=RELEASE)
        store.put(record)
    text = said(capsys, "verify", "--adopt", "means")
    assert "bit-equal when both versions ran here" in text and "4 runs adopted" in text


def test_part_of_a_study_leaves_its_fuller_reports(quick, capsys):
    before = {file: file.read_bytes() for file in Path("reports/mine").rglob("*.*") if "partition" not in file.name}
    assert main(["run", "--only", "seed=0"]) == 0
    assert "only its records grew" in capsys.readouterr().err
    assert {file: file.read_bytes() for file in before} == before
    assert main(["run", "--only", "seed=1"]) == 0
    assert len(report("mine")) == 6
    assert "weighting" in report("mine")
