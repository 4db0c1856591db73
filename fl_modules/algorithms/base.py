"""What the algorithms share: a run's record, and a LightningModule that plays a stack of runs."""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import isfinite
from typing import Any, Generic, TypeVar

import torch
from lightning import LightningModule

from ..context import Component
from ..engine import Network
from ..settings import Settings

Metrics = dict[str, Any]


class Run(Component, ABC):
    """One cell and seed. All that changes lives in `state`, so it can stop and resume in any stack."""

    def __init__(self, settings: Settings, rounds: int) -> None:
        self.seed, self.rounds = settings.seed, rounds
        self._recorded_rounds: int | None = getattr(settings, "recorded_rounds", None)
        self._evaluations: int | None = getattr(settings, "evaluations", None)
        self.state.update(round=0, series={}, diverged=False, seconds=0.0)

    @property
    def round(self) -> int:
        """The rounds played so far."""
        return self.state["round"]

    @property
    def finished(self) -> bool:
        return self.round >= self.rounds or self.state["diverged"]

    def record(self, metrics: Metrics) -> None:
        """A series has an entry for each round, which is None where there is no finite value."""
        for name, value in metrics.items():
            series = self.state["series"].setdefault(name, [])
            series += [None] * (self.round - 1 - len(series))
            series.append(None if isinstance(value, float) and not isfinite(value) else value)

    def scored_now(self, evaluations: int | None) -> bool:
        """Whether the round just played is one of so many even steps, which end with the last."""
        return self._is_even_step(self.round, evaluations or self.rounds)

    def _is_even_step(self, played: int, steps: int) -> bool:
        return played * steps // self.rounds > (played - 1) * steps // self.rounds

    def _is_recorded(self, played: int) -> bool:
        if self._recorded_rounds is None or played in (1, self.round):  # a run that diverged stops between steps
            return True
        return any(self._is_even_step(played, steps) for steps in (self._recorded_rounds, self._evaluations) if steps)

    def result(self) -> dict[str, Any]:
        """Plain data: the `summary` of the run, and its `series` by round."""
        series = {name: [*values, *[None] * self.round][: self.round] for name, values in self.state["series"].items()}
        summary = {"status": "diverged" if self.state["diverged"] else "ok", **self.summary(series)}
        # Thinned only now, so that the summary is that of every round.
        recorded = [self._is_recorded(played) for played in range(1, self.round + 1)]
        for name, values in series.items():
            series[name] = [value if kept else None for value, kept in zip(values, recorded, strict=True)]
        return {"summary": summary, "series": series}

    def timing(self) -> Metrics:
        """Apart from the result, which is the same in every repetition. It includes the time before a resume."""
        return {"seconds": round(self.state["seconds"], 6)}

    @abstractmethod
    def summary(self, series: dict[str, list[Any]]) -> Metrics: ...


R = TypeVar("R", bound=Run)


@contextmanager
def timed(runs: Sequence[Run], work: Sequence[float] | None = None) -> Iterator[None]:
    """Adds the block's time to the runs' own, in proportion to their `work` in it, or else in equal parts."""
    started = time.perf_counter()
    yield
    seconds = time.perf_counter() - started
    parts = work if work and any(work) else [1] * len(runs)
    total = sum(parts)
    for run, part in zip(runs, parts, strict=True):
        run.state["seconds"] += seconds * part / total


def finish_shared_call(runs: Sequence[Run], result: torch.Tensor) -> None:
    """A GPU returns before it is done, and the first run to read the result would be charged for everyone's."""
    if len(runs) > 1 and result.is_cuda:
        torch.cuda.synchronize(result.device)


class Simulation(LightningModule, ABC, Generic[R]):
    """A step of the Trainer's loop is one round of every run that is still going."""

    def __init__(self, runs: Sequence[R], network: Network | None = None) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.runs, self.network = list(runs), network

    @property
    def numerics(self) -> dict[str, str]:
        """To be read after training, since a path that does not compile gives way to another."""
        return {"path": self.network.path, "precision": self.network.precision} if self.network else {}

    def close(self) -> None:
        """Frees the runs and the data now. A Trainer and its module refer to each other, and so linger."""
        self.runs, self.network = [], None

    @abstractmethod
    def play_round(self, runs: list[R]) -> list[Metrics]: ...

    def evaluate(self, runs: list[R]) -> list[Metrics]:
        return [{} for _ in runs]

    def together(
        self, runs: list[R], work: Callable[[list[R]], list[Metrics]], alike: Callable[[R], Hashable]
    ) -> list[Metrics]:
        """On a GPU, runs that are alike share the engine's calls. On a CPU only a run's own clients do.

        There the gain would be small, and a product's last bit depends on where in memory its rows lie.
        """
        on_gpu = self.network is not None and not self.network.on_cpu
        groups = defaultdict(list)
        for run in runs:
            groups[alike(run) if on_gpu else run].append(run)
        metrics = {run: own for group in groups.values() for run, own in zip(group, work(group), strict=True)}
        return [metrics[run] for run in runs]

    def train_dataloader(self) -> Iterable[int]:
        return range(max(run.rounds - run.round for run in self.runs))

    def training_step(self, batch: int) -> dict[str, Any]:
        runs = [run for run in self.runs if not run.finished]
        with torch.no_grad():
            metrics = self.play_round(runs) if runs else []
        for run in runs:
            run.state["round"] += 1
        return {"runs": runs, "metrics": metrics}

    def configure_optimizers(self) -> None:
        """The engine takes the steps."""


def average(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return sum(present) / len(present) if present else None
