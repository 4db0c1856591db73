"""Which devices get workers, and how runs are shared among them."""

from collections import Counter

import numpy as np
import pytest
import torch

from byzlab import worker
from byzlab.config import Params
from byzlab.devices import worker_devices
from byzlab.packing import Queue, cost
from byzlab.project import Project
from byzlab.stages import planned_runs
from fl_modules.algorithms.workbench import resolve_precision
from support import TINY, train, write_params


@pytest.mark.parametrize(
    ("gpus", "wanted", "devices"),
    [
        (3, "auto", ["cuda:0", "cuda:1", "cuda:2"]),
        (3, 2, ["cuda:0", "cuda:1"]),
        (3, [2, "cuda:2"], ["cuda:2", "cuda:2"]),
        (0, 3, ["cpu"] * 3),
        (0, "auto", ["cpu"] * 2),
        (3, "cpu", ["cpu"] * 2),
    ],
)
def test_devices(monkeypatch, gpus, wanted, devices):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr("byzlab.devices.cpu_count", lambda: 2)
    assert worker_devices(Params(run=[], studies={}, devices=wanted)) == devices


@pytest.mark.parametrize(("supported", "precision"), [(True, "bf16"), (False, "fp32")])
def test_a_card_without_bf16_trains_in_fp32(monkeypatch, supported, precision):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: supported)
    assert resolve_precision("auto", "cuda:0") == precision


@pytest.mark.parametrize("limit", [7, 1000])
def test_workers_finish_together(folder, limit):
    axes = {"participation": [0.05, 0.2, 0.5], "model": ["mlp", "logistic"], "seed": list(range(20))}
    write_params(mine={**TINY, **axes})
    runs = planned_runs(Project.open(), "mine")
    queue, busy, taken = Queue(runs, 4), Counter(dict.fromkeys(range(4), 0)), []
    while group := queue.next_group():
        stack = queue.take(group, limit).runs
        assert len(stack) <= limit
        assert len({run.row["model"] for run in stack}) == 1
        busy[min(busy, key=busy.get)] += sum(map(cost, stack))
        taken += stack
    assert sorted(run.key for run in taken) == sorted(run.key for run in runs)
    assert max(busy.values()) < 1.1 * busy.total() / 4


def test_a_stack_that_runs_out_of_memory_is_halved_for_good(folder, trained, monkeypatch):
    real, sizes = worker.train_stack, []

    def cramped(task, device):
        sizes.append(len(task.settings))
        if len(task.settings) > 3:
            raise torch.OutOfMemoryError
        return real(task, device)

    monkeypatch.setattr(worker, "train_stack", cramped)
    assert len(train(mine={**TINY, "seed": list(range(12))})) == 12
    assert sizes == [6, 3, 3, 3, 3]


def test_ten_thousand_clients(folder, trained):
    labels = np.arange(25_000) % 2
    np.savez("x.npz", x=np.random.default_rng(0).normal(size=(25_000, 4)) + 3 * labels[:, None], y=labels)
    study = {"dataset": {"path": "./x.npz"}, "clients": 10_000, "participation": 0.01, "byzantine": 2000, "rounds": 10}
    (record,) = train(mine={**study, "defense": "ag_multikrum", "attack": "lie"})
    assert record["summary"]["accuracy"] > 95
