"""Damage, full disks, old formats, and the commands that look after the store."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from byzlab.cli import main
from byzlab.commands.verify import verdict
from byzlab.records.store import Store, run_key, write_lines
from byzlab.reporting.study_report import write_views
from byzlab.tracking.views import run_entry
from support import ROOT, TINY, train, write_params

STUDY = {**TINY, "seed": [0, 1, 2]}


def files():
    return sorted(Path(".byzlab/store").glob("*/*"))


def rewrite(file, change):
    record = json.loads(gzip.decompress(file.read_bytes()))
    change(record)
    file.write_bytes(gzip.compress(json.dumps(record).encode()))


@pytest.mark.parametrize("damage", [lambda b: b[:-20], lambda b: b"", lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:]])
def test_a_damaged_record_is_named_and_retrained_alone(folder, trained, capsys, damage):
    before = train(mine=STUDY)
    first, *others = files()
    untouched = [file.stat().st_mtime_ns for file in others]
    first.write_bytes(damage(first.read_bytes()))
    trained.clear()
    assert [record["series"] for record in train(mine=STUDY)] == [record["series"] for record in before]
    assert (len(trained), [file.stat().st_mtime_ns for file in others]) == (1, untouched)
    assert f"{first} is damaged" in capsys.readouterr().err


def test_a_newer_format_is_refused_and_left_alone(folder, trained, capsys):
    train(mine=TINY)
    rewrite(files()[0], lambda record: record.update(format=99))
    assert main(["run"]) == 2
    assert "upgrade byzlab" in capsys.readouterr().err
    assert len(trained) == 1


@pytest.mark.parametrize(("code", "reason"), [(28, "No space left on device"), (30, "Read-only file system")])
def test_a_failed_write_names_the_file_and_leaves_no_part_of_it(folder, trained, capsys, monkeypatch, code, reason):
    real = Path.write_bytes

    def failing(path, content):
        if "store" in path.parts:
            real(path, content[:10])
            raise OSError(code, reason)
        return real(path, content)

    monkeypatch.setattr(Path, "write_bytes", failing)
    write_params(mine=STUDY)
    assert main(["run"]) == 1
    assert f"{reason}: '{folder}/.byzlab/store/" in capsys.readouterr().err
    assert not files()


def test_the_sample_store_of_format_1_opens_whole(tmp_path):
    sample = ROOT / "tests" / "stores" / "format-1"
    store, wanted = Store(sample), json.loads((sample / "expected.json").read_text())
    records = [store.require(key) for key in store.keys()]  # noqa: SIM118
    assert {record["key"]: [record["summary"], record["series"]] for record in records} == wanted
    for record in records:
        row = {name: value["name"] if isinstance(value, dict) else value for name, value in record["settings"].items()}
        record.update(row=row, name=record["key"], guaranteed=True)
        assert run_entry(record).metrics
    write_lines(tmp_path / "runs.jsonl", records)
    write_views(tmp_path / "runs.jsonl", [], tmp_path)
    assert len((tmp_path / "runs.csv").read_text().splitlines()) == 1 + 3


def test_a_checkpoint_runs_no_code(folder, trained):
    import torch

    class Trap:
        def __reduce__(self):
            return Path.touch, (folder / "sprung",)

    (record,) = train(mine=TINY)
    shutil.rmtree(".byzlab/store")
    Path(".byzlab/checkpoints").mkdir()
    torch.save(Trap(), f".byzlab/checkpoints/{record['key']}.pt")
    assert train(mine=TINY)[0]["series"] == record["series"]
    assert not Path("sprung").exists()


def test_gc_shows_first_and_removes_only_when_asked_twice(folder, trained, capsys):
    train(mine=STUDY)
    (kept,) = train(mine={**STUDY, "seed": 1})
    assert [main(["gc", *words]) for words in ([], ["--yes"], ["--delete"])] == [0, 0, 2]
    assert "2 of 3 stored runs are unused" in capsys.readouterr().out
    assert len(files()) == 3
    assert main(["gc", "--delete", "--yes"]) == 0
    assert [file.name for file in files()] == [f"{kept['key']}.json.gz"]


def test_gc_keeps_a_current_studys_runs_from_a_gpu(folder, trained, capsys):
    (record,) = train(mine={**STUDY, "seed": 1})
    on_gpu = {"settings": record["settings"] | {"precision": "auto"}, "basis": record["basis"] | {"numerics": "cuda"}}
    Store(Path(".byzlab/store")).put(record | on_gpu | {"key": run_key(on_gpu["settings"], on_gpu["basis"])})
    assert main(["gc"]) == 0
    assert "0 of 2 stored runs are unused" in capsys.readouterr().out


def test_verify(folder, trained, capsys):
    train(mine=STUDY)
    assert main(["verify"]) == 0
    assert (capsys.readouterr().out.count("bit-equal"), len(trained)) == (3, 6)
    rewrite(files()[0], lambda record: record["series"]["loss"].reverse())
    assert main(["verify"]) == 1
    assert capsys.readouterr().out.count("different") == 1


def test_another_device_is_held_to_the_tolerance(folder, trained):
    (kept,) = train(mine=TINY)

    def elsewhere(shift):
        summary = {**kept["summary"], "accuracy": kept["summary"]["accuracy"] + shift}
        return {**kept, "summary": summary, "provenance": {**kept["provenance"], "device": "another"}}

    assert [verdict(kept, elsewhere(shift)) for shift in (0, 1.5, -2.5)] == [
        "bit-equal",
        "within tolerance",
        "different",
    ]
