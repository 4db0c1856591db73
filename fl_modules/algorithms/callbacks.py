"""What happens in and after each round: metrics, evaluation, checkpoints and progress."""

import io
import pickle
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from ..files import write_atomically
from .base import Metrics, Run, Simulation

_CHECKPOINT_SHARE = 0.04  # of a stack's time, which leaves room under 5% for a save that is slower than the last
_SLOW_DISK = 50e6  # bytes a second, assumed until a save has been timed


class UploadsCallback(Callback, ABC):
    """Adds a hook inside a federated round, since the uploads are not kept until the round's end."""

    @abstractmethod
    def on_honest_uploads(self, run: Run, uploads: torch.Tensor, clients: list[int]) -> Metrics:
        """Gets the honest participants' finite uploads. Tensors among its metrics cost no further wait for a GPU."""


class _AfterRound(Callback):
    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        assert isinstance(module, Simulation)
        self.after_round(module, outputs["runs"], outputs["metrics"])

    def after_round(self, simulation: Simulation[Any], runs: list[Run], metrics: list[Metrics]) -> None:
        raise NotImplementedError


class Recording(_AfterRound):
    def after_round(self, simulation: Simulation[Any], runs: list[Run], metrics: list[Metrics]) -> None:
        for run, own in zip(runs, metrics, strict=True):
            run.record(own)


class Evaluation(Recording):
    def after_round(self, simulation: Simulation[Any], runs: list[Run], metrics: list[Metrics]) -> None:
        super().after_round(simulation, runs, simulation.evaluate(runs))


class Progress(_AfterRound):
    """Keeps the share of the stack's rounds that is done in a file, for another process to show."""

    def __init__(self, file: Path) -> None:
        self.file, self.written_at = file, time.monotonic()

    def after_round(self, simulation: Simulation[Any], runs: list[Run], metrics: list[Metrics]) -> None:
        if time.monotonic() - self.written_at > 0.5:
            left = sum(run.rounds - run.round for run in simulation.runs if not run.finished)
            write_atomically(self.file, str(1 - left / sum(run.rounds for run in simulation.runs)).encode())
            self.written_at = time.monotonic()


class Checkpoints(_AfterRound):
    """A file for each run, so that it can resume in any other stack. Randomness needs no saving.

    Saves are at least `seconds` apart, and farther if they would take more than a small share of the time.
    With 0 they follow every round, whatever that costs.
    """

    def __init__(self, files: Sequence[Path], device: str, seconds: float) -> None:
        self.files, self.device, self.seconds = files, device, seconds
        self.spent, self.seconds_per_byte = 0.0, 1 / _SLOW_DISK

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        assert isinstance(module, Simulation)
        self.started = time.monotonic()
        self.due = self.started + self.seconds
        for run, file in zip(module.runs, self.files, strict=True):
            self.resume(run, file)

    def resume(self, run: Run, file: Path) -> None:
        try:
            saved = torch.load(io.BytesIO(file.read_bytes()), self.device, weights_only=True)
        except (OSError, RuntimeError, ValueError, EOFError, pickle.UnpicklingError):
            return  # missing or damaged: the run starts over
        run.load_state_dict(saved)

    def save(self, run: Run, file: Path) -> None:
        torch.save(run.state_dict(), buffer := io.BytesIO())
        write_atomically(file, buffer.getvalue())

    def after_round(self, simulation: Simulation[Any], runs: list[Run], metrics: list[Metrics]) -> None:
        if (now := time.monotonic()) < self.due:
            return
        size = max(1, _tensor_bytes([run.state_dict() for run in simulation.runs]))
        affordable_from = self.started + (self.spent + size * self.seconds_per_byte) / _CHECKPOINT_SHARE
        if self.seconds and now < affordable_from:
            self.due = affordable_from
            return
        for run, file in zip(simulation.runs, self.files, strict=True):
            self.save(run, file)
        took = time.monotonic() - now
        self.spent += took
        self.seconds_per_byte, self.due = took / size, now + took + self.seconds


def _tensor_bytes(state: object) -> int:
    if isinstance(state, torch.Tensor):
        return state.nbytes
    if isinstance(state, dict):
        state = list(state.values())
    return sum(map(_tensor_bytes, state)) if isinstance(state, list | tuple) else 0
