"""A run's time is its own. The clock here moves only where a test says that work is done."""

from types import SimpleNamespace

import pytest

from fl_modules.algorithms import base, federated, mean_estimation, parse_settings, personalized
from fl_modules.defenses.coordinatewise import Median
from fl_modules.engine import Network
from fl_modules.loop.callbacks import Checkpoints
from fl_modules.loop.fitting import fit
from support import PERSONAL, TINY, simulation


@pytest.fixture
def takes(monkeypatch):
    """Makes each call of a function take so many seconds."""
    clock = SimpleNamespace(now=0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(base, "time", clock)

    def slow_down(owner, name, seconds):
        original = getattr(owner, name)

        def slow(*arguments):
            clock.now += seconds
            return original(*arguments)

        monkeypatch.setattr(owner, name, slow)

    return slow_down


def seconds(stack, callbacks=()):
    fit(stack, callbacks)
    return [run.timing()["seconds"] for run in stack.runs]


def test_a_slow_defense_costs_only_its_own_run(takes):
    takes(federated, "train", 1)
    takes(Median, "reduce", 10)
    assert seconds(simulation(TINY, {**TINY, "defense": "median"}, {**TINY, "rounds": 5})) == [3, 33, 5]


def test_a_shared_call_is_divided_by_work(takes, monkeypatch):
    takes(federated, "train", 4)
    stack = simulation(*({**TINY, "samples": 32, "local_epochs": epochs} for epochs in (1, 3)))
    monkeypatch.setattr(Network, "on_cpu", False)
    assert seconds(stack) == [3, 9]


def test_the_time_before_a_resume_counts(takes, tmp_path):
    takes(federated, "train", 1)
    checkpoints = [Checkpoints([tmp_path / "run.pt"], "cpu", seconds=0)]
    assert seconds(simulation(TINY), checkpoints) == [3]
    assert seconds(simulation({**TINY, "rounds": 7}), checkpoints) == [7]


def test_the_other_algorithms_time_each_run_too(takes):
    takes(personalized, "pair_gradients", 2)
    takes(mean_estimation, "draw", 6)
    assert seconds(simulation(PERSONAL, {**PERSONAL, "lambda": 0})) == [6, 0]
    runs = [{"lambda": 0.2}, {"lambda": 0.4}, {"seed": 1}]
    configs = [parse_settings({"algorithm": "mean_estimation", "clients": 5, **run}) for run in runs]
    assert seconds(mean_estimation.MeanEstimation(configs)) == [3, 3, 6]
