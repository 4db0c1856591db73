"""Records that travel in `reports/`: to a fresh clone, to another device, and to a machine without the data."""

import json
import lzma
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

from byzlab import stages
from byzlab.cli import main
from byzlab.execution import worker
from byzlab.planning import planner
from byzlab.project.folder import Project
from byzlab.records import published
from byzlab.records.published import RECORDS_FILE, read_published, write_published
from byzlab.records.store import Store, run_key
from support import ROOT, TINY, digits, mlflow_runs, report, write_params

STUDY = {**TINY, "dataset": "a", "model": "logistic", "seed": [0, 1]}
SEARCH = {**STUDY, "seed": 0, "tune": {"best": {"lr": [0.01, 1]}, "trials": 3, "seeds": [7]}}
RECORDS = Path("reports/mine", RECORDS_FILE)


@pytest.fixture
def machine(folder, trained, monkeypatch):
    """Goes to a new project folder, which has the last one's reports, only those datasets, and its own numerics."""

    def go(study, datasets="", torch="2.0"):
        before, place = Path.cwd(), folder / str(len(list(folder.iterdir())))
        (place / "data").mkdir(parents=True)
        monkeypatch.chdir(place)
        if (before / "reports").exists():
            shutil.copytree(before / "reports", "reports")
        for name in datasets:
            np.savez(f"data/{name}.npz", x=digits().inputs.reshape(-1, 64) + ord(name) % 3, y=digits().labels)
        write_params(top={"datasets": {name: {"path": f"{name}.npz"} for name in "abc"}}, mine=study)
        for module in (planner, worker):
            monkeypatch.setattr(module, "numerics", lambda kind: f"{kind}, torch {torch}")
        trained.clear()

    return go


def reports():
    return {file: file.read_bytes() for file in Path("reports").rglob("*.*")}


def published_keys():
    return {record["key"] for record in read_published(RECORDS.parent).records}


@pytest.mark.parametrize("study", [STUDY, SEARCH], ids=["grid", "search"])
def test_a_loaded_study_needs_no_training_and_no_data(machine, quick, trained, study):
    machine(study, "a")
    assert main(["run"]) == 0
    count, before = len(trained), reports()
    assert len(published_keys()) == count

    machine(study, torch="3.0")
    assert main(["load"]) == 0
    shutil.rmtree("reports")
    assert main(["run"]) == 0
    assert (trained, reports()) == ([], before)
    assert main(["gc", "--delete", "--yes"]) == 0
    assert len(Store(Path(".byzlab/store")).keys()) == count

    machine(study, "a")
    assert main(["run"]) == 0
    assert (len(trained), reports()) == (count, before)


def test_only_what_is_missing_trains_and_needs_its_data(machine, quick, trained, capsys):
    machine(STUDY, "a")
    assert main(["run"]) == 0
    machine({**STUDY, "seed": [0, 1, 2]}, torch="3.0")
    assert (main(["load"]), main(["run"])) == (0, 2)
    assert "a.npz does not exist" in capsys.readouterr().err

    machine({**STUDY, "seed": [0, 1, 2]}, "a", torch="3.0")
    assert main(["load"]) == main(["run"]) == 0
    assert [run["seed"] for run in trained] == [2]
    assert report("mine", "provenance.csv")["numerics"].str[-3:].tolist() == ["2.0", "2.0", "3.0"]
    assert main(["verify"]) == 0
    assert capsys.readouterr().out.count("bit-equal") == 3


def test_a_gpus_record_stands_for_a_run_with_the_default_precision(machine, quick, trained):
    machine(study := {**STUDY, "model": "mlp"}, "a")
    assert main(["run"]) == 0
    records = read_published(RECORDS.parent).records
    for record in records:
        record["settings"]["precision"], record["basis"]["numerics"] = "bf16", "cuda, torch 2.0"
        record["key"] = run_key(record["settings"], record["basis"])
    write_published(RECORDS.parent, [], records)

    Path("reports/mine/runs.csv").unlink()
    machine({**study, "precision": ["auto", "fp32"]}, "a")
    assert main(["load"]) == main(["report"]) == 0
    assert report("mine")["key"].tolist() == [record["key"] for record in records]
    assert report("mine", "not_run.csv")["precision"].tolist() == ["fp32", "fp32"]


def test_a_dataset_can_be_substituted_for_one_call(machine, quick, trained):
    machine(STUDY, "b")
    assert main(["run", "--substitute", "a=b"]) == 0
    assert set(report("mine")["dataset"]) == {"b"}


def test_part_of_a_study_adds_to_the_published_runs_without_load(machine, quick, trained):
    machine(STUDY, "a")
    assert main(["run"]) == 0
    machine({**STUDY, "seed": [0, 1, 2, 3]}, "a", torch="2.1")
    assert main(["run", "--only", "seed=2"]) == 0
    assert (len(trained), report("mine")["seed"].tolist()) == (1, [0, 1, 2])


def test_the_parts_of_a_study_add_up_across_machines(machine, quick, trained):
    study = {**STUDY, "dataset": ["a", "b", "c"]}
    machine(study, "a")
    assert main(["run", "--only", "dataset=a"]) == 0
    first = published_keys()

    machine(study, "b", torch="3.0")
    assert main(["run", "--only", "dataset=b"]) == 0
    assert first < published_keys()
    assert main(["report"]) == 0
    assert (len(trained), report("mine")["dataset"].tolist()) == (2, [*"aabb"])
    assert report("mine", "not_run.csv")["dataset"].tolist() == [*"cc"]

    machine(study, "c")
    assert main(["load"]) == main(["run"]) == 0
    assert (len(trained), len(published_keys())) == (2, 6)
    assert not Path("reports/mine/not_run.csv").exists()
    assert report("mine", "partition.csv")["dataset"].unique().tolist() == [*"abc"]


def test_reporting_neither_waits_for_training_nor_writes_its_results(machine, quick, monkeypatch):
    machine(STUDY, "a")
    stages.train(Project.open(), "mine", only=["seed=1"])
    shutil.rmtree("results")

    def say(text):  # a module that is first imported now keeps this, so it must do no other harm
        assert "waiting" not in text
        print(text, file=sys.stderr)

    monkeypatch.setattr("byzlab.project.folder.say", say)
    with FileLock(".byzlab/lock"):
        assert main(["report"]) == 0
    assert report("mine")["seed"].tolist() == [1] and not Path("results").exists()


def test_a_search_that_was_cut_short_goes_on_elsewhere(machine, quick, trained, capsys):
    machine(SEARCH, "a")
    assert main(["report"]) == 2
    assert "no run of mine is stored" in capsys.readouterr().err
    assert main(["run"]) == 0
    before, count, store = reports(), len(trained), Store(Path(".byzlab/store"))
    final, *_, last_trial = read_published(RECORDS.parent).records
    for record in (final, last_trial):
        store.file(record["key"]).unlink()
    shutil.rmtree("reports")
    assert main(["report"]) == 0
    assert not Path("reports/mine/runs.csv").exists()

    machine(SEARCH, "a")
    assert main(["load"]) == main(["run"]) == 0
    assert (len(trained), len(published_keys()), reports()) == (2, count, before)


def test_a_suite_keeps_its_timings(machine, quick, trained):
    suite = {
        **STUDY,
        "seed": 0,
        "rounds": 2,
        "byzantine": 6,
        "defense": "ideal",
        "attack": {"name": "suite", "trials": 0},
    }
    machine(suite, "a")
    assert main(["run"]) == 0
    before = reports()
    machine(suite)
    assert main(["load"]) == main(["report"]) == 0
    assert (trained, reports()) == ([], before)
    assert report("mine", "leaderboard.csv")["seconds_per_round"].min() > 0


@pytest.mark.parametrize(("changed", "datasets"), [("code", "a"), ("data", "ab")])
def test_outdated_records_are_named_and_retrained(machine, quick, trained, capsys, changed, datasets):
    rule = "def rule(uploads):\n    return uploads.mean(0) * {}\n"
    machine(study := {**STUDY, "defense": "own.py:rule"}, "a")
    Path("own.py").write_text(rule.format(1))
    assert main(["run"]) == 0
    machine(study, datasets)
    Path("own.py").write_text(rule.format(2 if changed == "code" else 1))
    Path(f"data/{datasets[-1]}.npz").replace("data/a.npz")
    outdated = published_keys()
    assert main(["load"]) == main(["run"]) == 0
    assert f"2 records were made with other {changed}" in capsys.readouterr().err
    assert len(trained) == 2 and not outdated & published_keys()


def samples():
    store = Store(ROOT / "tests/stores/format-1")
    return [store.require(key) for key in store.keys()]  # noqa: SIM118


def repacked(old, new):
    return lambda packed: lzma.compress(lzma.decompress(packed).replace(old, new, 1))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda packed: b"", "is damaged"),
        (lambda packed: packed[:-40], "is damaged"),
        (lambda packed: packed[:-400] + bytes([packed[-400] ^ 1]) + packed[-399:], "is damaged"),
        (lambda packed: packed[: packed.index(packed[:6], 1)], "holds 0 of 3 records"),
        (repacked(b'"seed": ', b'"seed": -1, "old seed": '), "the key of record 1"),
        (repacked(b'"format": 1', b'"format": 2'), "upgrade byzlab"),
        (lambda packed: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_bad_file_is_named_and_left_alone(folder, capsys, damage, message):
    write_params(mine=TINY)
    write_published(RECORDS.parent, [], samples())
    RECORDS.write_bytes(damaged := damage(RECORDS.read_bytes()))
    for command in ("load", "report"):
        assert main([command]) != 0
        said = capsys.readouterr().err
        assert message in said and str(RECORDS) in said
    assert RECORDS.read_bytes() == damaged and not Path(".byzlab/store").exists()


def test_loading_repairs_a_stored_record_and_replaces_no_sound_one(folder, quick):
    write_params(other=TINY)
    write_published(RECORDS.parent, [], records := samples())
    store = Store(Path(".byzlab/store"))
    store.put(own := records[0] | {"summary": {"status": "diverged"}})
    store.put(records[1])
    store.file(records[1]["key"]).write_bytes(b"")
    store.put(published.without_timings(records[2]))
    assert main(["load"]) == 0
    assert [store.get(record["key"]) for record in records] == [own, *records[1:]]


def test_a_new_record_leaves_most_bytes_as_they_were(folder, monkeypatch):
    monkeypatch.setattr(published, "_BLOCK_BYTES", 4 * len(json.dumps(sample := samples()[0])))
    records = [sample | {"key": run_key({"seed": seed}, {})} for seed in range(40)]

    def blocks(records):
        write_published(RECORDS.parent, [], records)
        return set(RECORDS.read_bytes().split(b"\xfd7zXZ"))

    before, after = blocks(records[:3] + records[4:]), blocks(records)
    assert len(before) > 6 and len(before - after) == 2  # the first line's block, and one more


def test_older_reports_load_with_their_thinned_curves(machine, trained):
    machine(study := {**STUDY, "rounds": 4, "seed": 0}, "a")
    assert main(["run"]) == 0
    machine(study, "a")
    (key,), records = report("mine")["key"], RECORDS.read_bytes()
    RECORDS.unlink()
    Path("reports/mine/curves.csv").write_text(f"key,series,rounds,values\n{key},accuracy,1 4,10 40\n")

    def curve():
        client, runs = mlflow_runs("mine")
        (run,) = [
            run for run in runs if (run.data.tags["byzlab.key"], run.data.tags["byzlab.current"]) == (key, "true")
        ]
        assert (run.data.params["dataset"], run.data.params["rounds"]) == ("a", "4")
        return [point.step for point in client.get_metric_history(run.info.run_id, "accuracy")]

    assert (main(["load"]), main(["load", "mine"]), main(["load", "mein"]), curve()) == (0, 0, 2, [1, 4])
    RECORDS.write_bytes(records)
    assert (main(["load"]), curve()) == (0, [1, 2, 3, 4])
    assert (main(["run"]), trained, curve()) == (0, [], [1, 2, 3, 4])
    assert not Path("reports/mine/curves.csv").exists()


def test_the_committed_reports_stay_small():
    assert sum(file.stat().st_size for file in (ROOT / "reports").rglob("*") if file.is_file()) < 45e6
