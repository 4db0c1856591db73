"""What happens after each round: metrics, evaluation, checkpoints and progress."""

import io
import pickle
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from ..files import write_atomically
from .base import Metrics, Run, Simulation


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
    """A file for each run, so that it can resume in any other stack. Randomness needs no saving."""

    def __init__(self, files: Sequence[Path], device: str, seconds: float) -> None:
        self.files, self.device, self.seconds = files, device, seconds
        self.saved_at = time.monotonic()

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        assert isinstance(module, Simulation)
        for run, file in zip(module.runs, self.files, strict=True):
            try:
                saved = torch.load(io.BytesIO(file.read_bytes()), self.device, weights_only=True)
            except (OSError, RuntimeError, ValueError, EOFError, pickle.UnpicklingError):
                continue  # missing or damaged: the run starts over
            run.load_state_dict(saved)

    def after_round(self, simulation: Simulation[Any], runs: list[Run], metrics: list[Metrics]) -> None:
        if time.monotonic() - self.saved_at < self.seconds:
            return
        for run, file in zip(simulation.runs, self.files, strict=True):
            torch.save(run.state_dict(), buffer := io.BytesIO())
            write_atomically(file, buffer.getvalue())
        self.saved_at = time.monotonic()
