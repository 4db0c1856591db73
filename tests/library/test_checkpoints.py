"""How often checkpoints are taken, on a clock that moves only with rounds and writes."""

from types import SimpleNamespace

import pytest
import torch

from fl_modules.loop import callbacks
from fl_modules.loop.module import Rounds
from support import TINY, simulation


def saves_in(rounds, size, write_seconds, monkeypatch, tmp_path):
    """The times at which saves end, for rounds of a second and a state that reports this many bytes."""
    clock, saves = SimpleNamespace(now=0.0), []

    def write(file, content):
        clock.now += write_seconds
        saves.append(clock.now)

    monkeypatch.setattr(callbacks, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(callbacks, "write_atomically", write)
    stack = simulation(TINY)
    stack.runs[0].honest_means.state["table"] = torch.zeros(1, dtype=torch.uint8).expand(size)
    checkpoints = callbacks.Checkpoints([tmp_path / "run.pt"], "cpu", seconds=50)
    checkpoints.setup(None, Rounds(stack), "fit")
    for _ in range(rounds):
        clock.now += 1
        checkpoints.between_rounds(stack.runs)
    return saves


def test_small_checkpoints_keep_their_interval(monkeypatch, tmp_path):
    assert saves_in(160, 1000, 0, monkeypatch, tmp_path) == [50, 100, 150]


@pytest.mark.parametrize(("size", "write_seconds"), [(200 << 20, 4), (5 << 30, 35)])
def test_large_checkpoints_take_under_a_twentieth_of_the_time_so_far(size, write_seconds, monkeypatch, tmp_path):
    saves = saves_in(5000, size, write_seconds, monkeypatch, tmp_path)
    shares = [count * write_seconds / end for count, end in enumerate(saves, 1)]
    assert max(shares) < 0.05
    assert shares[-1] > 0.03  # and no fewer are taken than that allows
