"""Real worker processes: how many there are, and what happens when they or their parents die."""

import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from support import BIN, PERSONAL, TINY, command, wait_for, write_params

GRID = {**TINY, "defense": ["ag_multikrum", "auror"], "attack": "lie", "byzantine": [3, 6], "seed": [0, 1, 2]}
# The short runs are a group of their own, which is trained first and stored while the long ones go on.
ENDLESS = {
    **TINY,
    "cases": [{"model": "logistic", "rounds": 20, "local_epochs": 50}, {"rounds": 1_000_000, "local_epochs": 1}],
}


def alive(processes):
    return [process for process in processes if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]


def test_two_workers_give_the_bytes_of_one(folder):
    tables = []
    for workers in (1, 2):
        (own := folder / str(workers)).mkdir()
        write_params(own, {"devices": workers}, mine={"cases": [GRID, {**PERSONAL, "seed": [0, 1]}]})
        command("byzlab", "stage", "train", "mine", cwd=own)
        command("byzlab", "stage", "tables", "mine", cwd=own)
        tables.append({file.relative_to(own): file.read_bytes() for file in own.glob("reports/**/*.*")})
    assert tables[0] == tables[1]
    assert Path("reports/mine/runs.csv") in tables[0]


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_an_interrupted_train_keeps_its_finished_runs_and_leaves_no_worker(folder, sent, code):
    write_params(top={"devices": 2}, mine=ENDLESS)
    stage = psutil.Popen([BIN / "byzlab", "stage", "train", "mine"], stderr=subprocess.PIPE, text=True)
    wait_for(lambda: list(folder.glob(".byzlab/store/*/*.gz")))
    workers = stage.children(recursive=True)
    stage.send_signal(sent)
    assert stage.wait(60) == code
    wait_for(lambda: not alive(workers), 30)
    assert "Traceback" not in stage.stderr.read()
    assert len(list(folder.glob(".byzlab/store/*/*.gz"))) == 1
    assert not Path("results/mine/runs.jsonl").exists()


def test_no_orphan_trains_on_when_dvc_is_killed(folder):
    command("byzlab", "init", ".")
    write_params(top={"devices": 1, "checkpoint_seconds": 0.2}, mine={**TINY, "rounds": 1_000_000})
    dvc = psutil.Popen([BIN / "dvc", "repro"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_for(lambda: list(folder.glob(".byzlab/checkpoints/*.pt")))
    started = dvc.children(recursive=True)
    dvc.kill()
    wait_for(lambda: not alive(started), 30)
    assert len(started) >= 2


def test_two_calls_at_once_train_each_run_once(folder):
    write_params(top={"devices": 1}, mine=GRID)
    calls = [
        subprocess.Popen([BIN / "byzlab", "stage", "train", "mine"], stderr=subprocess.PIPE, text=True) for _ in "ab"
    ]
    first, second = sorted((call.communicate()[1] for call in calls), key=lambda text: "0 to train" in text)
    assert [call.returncode for call in calls] == [0, 0]
    assert "12 to train" in first
    assert "12 runs stored" in second
