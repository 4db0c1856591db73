"""Searches with Optuna. A search is a generator that asks for runs, so that many can share stacks."""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from statistics import fmean
from typing import TypeVar

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from ..planning.grid import Point
from ..planning.planner import Planned, Planner
from ..records.store import Record
from .search_block import Range, Search, is_whole, read_setting, with_values

T = TypeVar("T")
Train = Callable[[str, Sequence[Planned]], None]
Asking = Generator[list[Planned], None, T]
"""Yields runs, and finds them in the store when it is resumed."""


@dataclass
class Trial:
    values: dict[str, float]
    score: float = 0
    """On validation data; higher is better for the honest clients."""
    runs: list[str] = field(default_factory=list)
    diverged: int = 0
    inner: list["Trial"] = field(default_factory=list)
    """The attacker's own search against these values."""


def search_all(planner: Planner, train: Train, title: str, search: Search, cells: list[Point]) -> list[Record]:
    """For each cell, the `chosen` values and every trial. Replaying it through the store gives the same."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sides = [(ranges, sign) for ranges, sign in ((search.best, 1), (search.worst, -1)) if ranges]
    asking = _together(_Searcher(planner, search).optimise(cell, sides) for cell in cells)
    try:
        while True:
            train(title, next(asking))
    except StopIteration as stop:
        return [
            {"chosen": best.values, "score": _plain(best.score), "trials": [_as_record(t) for t in trials]}
            for best, trials in stop.value
        ]


@dataclass(frozen=True)
class _Searcher:
    planner: Planner
    search: Search

    def optimise(self, cell: Point, sides: list[tuple[dict[str, Range], int]]) -> Asking[tuple[Trial, list[Trial]]]:
        (ranges, sign), *inner_sides = sides
        settings = self.planner.settings(cell)
        usual = {name: read_setting(settings, name) for name in ranges}
        space = {name: _distribution(span, is_whole(settings, name)) for name, span in ranges.items()}
        fixed = [{name: getattr(space[name], end) for name in ranges} for end in ("low", "high")]
        if usual not in fixed and all(isinstance(value, int | float) for value in usual.values()):
            fixed.insert(0, usual)
        sampler = optuna.samplers.TPESampler(
            seed=0, n_startup_trials=self.search.batch, constant_liar=True, multivariate=True
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)

        trials: list[Trial] = []
        while (left := self.search.trials - len(trials)) > 0:
            known = [] if trials else fixed
            asked = [study.ask(space) for _ in range(min(self.search.batch, left) - len(known))]
            batch = [*known, *(trial.params for trial in asked)]
            scored = yield from _together(self.score(cell, values, inner_sides) for values in batch)
            for values, trial in zip(known, scored, strict=False):
                if _within(trial, ranges):
                    study.add_trial(optuna.create_trial(params=values, distributions=space, value=sign * trial.score))
            for question, trial in zip(asked, scored[len(known) :], strict=True):
                study.tell(question, sign * trial.score)
            trials += scored
        return max((t for t in trials if _within(t, ranges)), key=lambda t: sign * t.score), trials

    def score(self, cell: Point, values: dict[str, float], sides: list[tuple[dict[str, Range], int]]) -> Asking[Trial]:
        cell = with_values(cell, values)
        if sides:
            worst, inner = yield from self.optimise(cell, sides)
            return replace(worst, values={**values, **worst.values}, inner=inner)
        runs = self.planner.plan(self.search.points(cell))
        yield runs
        summaries = [self.planner.project.store.require(run.key)["summary"] for run in runs]
        diverged = sum(summary["status"] == "diverged" for summary in summaries)
        return Trial(values, fmean(map(merit, summaries)), [run.key for run in runs], diverged)


def merit(summary: Record) -> float:
    """A diverged run is the attacker's win."""
    if "error" in summary:
        return -inf if summary["status"] == "diverged" else -summary["error"]
    return 0 if summary["status"] == "diverged" else summary["accuracy"]


def _together(searches: Iterable[Asking[T]]) -> Asking[list[T]]:
    """Advances the searches in step, and asks for all their runs at once."""
    going = dict(enumerate(searches))
    results: dict[int, T] = {}
    while going:
        wanted = []
        for number, search in list(going.items()):
            try:
                wanted += next(search)
            except StopIteration as stop:
                results[number] = stop.value
                del going[number]
        if wanted:
            yield wanted
    return [results[number] for number in sorted(results)]


def _distribution(span: Range, whole: bool) -> BaseDistribution:
    if whole:
        return IntDistribution(int(span.low), int(span.high), log=span.log)
    return FloatDistribution(span.low, span.high, log=span.log)


def _within(trial: Trial, ranges: dict[str, Range]) -> bool:
    """The usual value is always tried, but is not chosen from outside the range."""
    return all(span.low <= trial.values[name] <= span.high for name, span in ranges.items())


def _plain(score: float) -> float | None:
    """An accuracy or an error, as the reports show it."""
    return None if score == -inf else abs(score)


def _as_record(trial: Trial) -> Record:
    return {
        **vars(trial),
        "score": _plain(trial.score),
        "inner": [_as_record(inner) for inner in trial.inner],
    }
