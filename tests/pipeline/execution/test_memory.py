"""The memory that runs need is stated, sizes the workers, and refuses what cannot fit."""

import resource
import sys
from pathlib import Path

import pytest

from byzlab import stages
from byzlab.commands.plan import forecast
from byzlab.execution import budget, memory_limits
from byzlab.execution.budget import Budget
from byzlab.execution.footprint import Dimensions, run_bytes
from byzlab.execution.memory_limits import Limit
from byzlab.project.folder import Project
from fl_modules.algorithms import parse_settings
from fl_modules.errors import InputError
from support import PERSONAL, TINY, train, write_params

WIDE = {"dataset": "digits", "model": {"name": "mlp", "hidden": [10_000]}, "clients": 1000, "rounds": 100}


def allow(monkeypatch, size, shared=True):
    limits = [Limit("the machine", 1e15, 0, shared=True), Limit("the cap", size, 0, shared)]
    monkeypatch.setattr(budget, "memory_limits", lambda: limits)


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        ({**WIDE, "defense": "ag_multikrum"}, "`ag_multikrum` keeps of 1,000 clients: take a `defense` without"),
        ({**WIDE, "defense": "fldetector"}, "`fldetector` keeps"),
        ({**WIDE, "client_momentum": 0.9}, "set `client_momentum: 0`"),
        ({**WIDE, "variance": "on"}, "set `variance: off`"),
        ({**WIDE, "participation": 1}, "1,000 uploads of 750,010 parameters"),
        ({"algorithm": "mean_estimation", "clients": 20_000}, "20,000 × 20,000 matrices of `nnm`: lower `clients`"),
        ({**PERSONAL, "model": WIDE["model"], "clients": 50, "defense": "foolsgold"}, "50 clients for each of 50"),
    ],
)
def test_what_cannot_fit_is_refused_with_its_cause(study, cause, folder, trained, monkeypatch):
    allow(monkeypatch, 4e9)
    with pytest.raises(InputError, match=f"(?s)the cap is 4.0 GB.*{cause}"):
        train(mine=study)
    assert not trained


def test_only_clients_that_can_have_attended_count():
    def need(**more):
        settings = parse_settings({"defense": "ag_multikrum", "variance": "off", "rounds": 2, **more})
        return run_bytes(settings, Dimensions(parameters=10**6))

    assert need(clients=100_000, participation=0.0001) == need(clients=1000, participation=0.01) < need(rounds=50)


def test_plan_states_the_memory_and_tries_nothing_that_cannot_fit(folder, monkeypatch):
    allow(monkeypatch, 4e9)
    monkeypatch.setattr("byzlab.commands.plan.make_workers", None)
    write_params(mine={"algorithm": "mean_estimation", "clients": 20_000})
    text = forecast(Project.open(), "mine")
    assert "a run needs up to 13.8 GB of memory" in text
    assert "1 of 1 runs cannot fit" in text


def test_stored_runs_are_never_refused(folder, trained, monkeypatch):
    records = train(mine=TINY)
    allow(monkeypatch, 1)
    assert train(mine=TINY) == records


@pytest.mark.parametrize(("size", "shared", "workers"), [(1.5e9, True, 1), (3.5e9, True, 3), (1.5e9, False, 8)])
def test_workers_share_the_machines_memory_but_not_a_ulimit(size, shared, workers, folder, monkeypatch):
    allow(monkeypatch, size, shared)
    write_params(top={"devices": "cpu"}, mine=TINY)
    project = Project.open()
    assert Budget(project).workers(stages.planned_runs(project, "mine"), 8) == workers


@pytest.mark.parametrize("top", [{}, {"executor": "dask", "scheduler": "tcp://127.0.0.1:1", "devices": "cpu"}])
def test_what_lives_on_a_gpu_or_a_cluster_is_not_held_against_this_machine(top, folder, monkeypatch):
    allow(monkeypatch, 4e9)
    monkeypatch.setattr(budget, "device_kind", lambda params: top.get("devices", "cuda"))
    write_params(top=top, mine={**WIDE, "participation": 1})
    project = Project.open()
    assert Budget(project).refusal(stages.planned_runs(project, "mine")) is None


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/memory.max": "5000", "job/step/memory.max": "max"}),
        ("4:memory:/job\n3:cpu:/", {"memory/memory.limit_in_bytes": "5000"}),
    ],
)
def test_a_cgroup_above_ours_limits_it(membership, files, tmp_path, monkeypatch):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory_limits, "_MEMBERSHIPS", tmp_path / "membership")
    monkeypatch.setattr(memory_limits, "_CGROUPS", tmp_path)
    assert [limit.size for limit in memory_limits.memory_limits() if "cgroup" in limit.name] == [5000]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
def test_mapped_libraries_count_against_the_address_space(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (10**10, 10**10))
    rooms = {limit.name: limit.room for limit in memory_limits.memory_limits() if not limit.shared}
    assert rooms["`ulimit -v`"] < rooms["`ulimit -d`"] < 10**10


def test_batch_norm_with_batches_of_one_is_refused_before_training(folder):
    layers = "nn.Flatten(), nn.Linear(64, classes), nn.BatchNorm1d(classes)"
    Path("net.py").write_text(f"from torch import nn\ndef net(classes):\n    return nn.Sequential({layers})\n")
    write_params(mine={**TINY, "model": "net.py:net", "batch_size": [1, 8]})
    with pytest.raises(InputError, match="BatchNorm needs batches of at least 2"):
        stages.partition(Project.open(), "mine")
