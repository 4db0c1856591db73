"""A study's runs, once its searches and those that it refers to have chosen their values."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fl_modules.errors import InputError, unknown
from fl_modules.settings import Settings

from ..planning.grid import Point, expand, is_adaptive
from ..planning.guarantees import coverage
from ..planning.idle_axes import refuse_idle_axes
from ..planning.planner import Planned, Planner, distinct
from ..records.rows import axes, describe, names
from ..records.store import Record, digest
from .search_block import Search, fill_references, is_whole, search_of, with_values

if TYPE_CHECKING:
    from .searching import Train

Outcomes = dict[str, list[Record]]
"""By study, a record for each cell that was searched."""


class Study:
    def __init__(self, planner: Planner, name: str, referrers: tuple[str, ...] = ()) -> None:
        self.planner, self.project, self.name = planner, planner.project, name
        self.points = expand(self.project, name)
        self.search = search_of(self.project, name)
        self.sources: dict[str, Study] = {}
        self._referrers = (*referrers, name)
        self._axes_checked = False

    @cached_property
    def drafts(self) -> list[Point]:
        """The points with a stand-in for each reference, so that all can be checked before any search."""
        return [self._fill(point, self._stand_in) for point in self.points]

    @property
    def is_adaptive(self) -> bool:
        return is_adaptive(self.project.study(self.name))

    def check(self) -> list[Planned]:
        """Refuses bad settings. Returns the runs or, if values are yet to be chosen, runs that stand for them."""
        points = self.drafts
        if search := self.search:
            with self.project.document.blame("studies", self.name, "tune"):
                points = [with_values(point, end) for point in points for end in self._range_ends(point)]
                points += [trial for point in points for trial in search.points(point)]
        with self.project.document.blame("studies", self.name):
            runs = distinct(self.planner.plan(points))
            if not self._axes_checked:
                refuse_idle_axes(self._compared(runs), self.project.data)
                self._axes_checked = True
        return runs

    def _compared(self, runs: list[Planned]) -> list[Settings]:
        """Settings among which each axis varies on its own, and so does each range of the search."""
        if not self.search:
            return [run.settings for run in runs]
        points = []
        for draft in self.drafts:
            low, high = self._range_ends(draft)
            for corner, opposite in ((low, high), (high, low)):
                points += [with_values(draft, corner), *(with_values(draft, corner | {n: opposite[n]}) for n in corner)]
        compared = []
        for point in points:
            with suppress(InputError):  # the ends of two ranges need not go together
                compared.append(self.planner.parse(point))
        return compared

    def check_with_sources(self) -> list[Planned]:
        """The same, followed by those of the studies that it refers to."""
        runs = self.check()
        return runs + [run for source in self.sources.values() for run in source.check_with_sources()]

    def fingerprint(self) -> str:
        """Changes when the study's results, or how they are labelled, may."""
        runs = [(run.key, run.row, run.has_data) for run in self.check()]
        # Which runs a search will ask for is not known yet, so any loaded record may matter to it.
        loaded = sorted(self.planner.loaded.keys) if self.is_adaptive else []
        search = self.search and self.search.model_dump()
        return digest([runs, loaded, search, {name: source.fingerprint() for name, source in self.sources.items()}])

    def resolve(self, train: "Train", outcomes: Outcomes) -> Outcomes:
        """Adds the searches that the study refers to, and then its own. Repeating one only reads the store."""
        for name, source in self.sources.items():
            if name not in outcomes:
                source.check()
                source.resolve(train, outcomes)
        if self.search:
            outcomes[self.name] = self._searched(train, self.search, self.cells(outcomes))
        return outcomes

    def cells(self, outcomes: Outcomes) -> list[Point]:
        """What is searched: the points without their seeds."""
        cells = {_cell(point): with_values(self._chosen(point, outcomes), {"seed": 0}) for point in self.points}
        return list(cells.values())

    def runs(self, outcomes: Outcomes) -> list[Planned]:
        points = [self._chosen(point, outcomes) for point in self.points]
        if self.search:
            cells = dict.fromkeys(map(_cell, self.points))
            chosen = {cell: outcome["chosen"] for cell, outcome in zip(cells, outcomes[self.name], strict=True)}
            points = [with_values(p, chosen[_cell(written)]) for p, written in zip(points, self.points, strict=True)]
        with self.project.document.blame("studies", self.name):
            return distinct(self.planner.plan(points))

    def _searched(self, train: "Train", search: Search, cells: list[Point], named: Sequence[str] = ()) -> list[Record]:
        """Each cell's outcome, named by what tells the cells apart, and by the `named` settings."""
        from .searching import search_all

        rows = [run.row for run in self.planner.plan(cells)]
        varying = list(dict.fromkeys([*axes(rows), *named]))
        return [
            {
                "name": describe(row, varying) or self.name,
                "cell": {axis: row.get(axis) for axis in varying},
                "metric": "accuracy" if "dataset" in row else "error",
                **outcome,
            }
            for row, outcome in zip(rows, search_all(self.planner, train, self.name, search, cells), strict=True)
        ]

    def _range_ends(self, point: Point) -> list[dict[str, float]]:
        """The searched settings at their lowest, and at their highest."""
        assert self.search
        settings = self.planner.settings(point)
        if settings.seed in self.search.seeds:
            raise InputError(f"seeds: {settings.seed} is also a seed of the study, which must be scored on fresh ones")
        kinds = {name: int if is_whole(settings, name) else float for name in self.search.ranges}
        return [
            {name: kinds[name](getattr(span, end)) for name, span in self.search.ranges.items()}
            for end in ("low", "high")
        ]

    def _fill(self, point: Point, look_up: Any) -> Point:
        with self.project.document.blame(*point.place, fallback=point.place[:2]):
            return replace(point, written=fill_references(point.written, look_up))

    def _stand_in(self, study: str, setting: str) -> float:
        if study in self._referrers:
            raise InputError(f"{setting}: {study} refers back to itself")
        if study not in self.sources:
            self.sources[study] = Study(self.planner, study, self._referrers)
        search = self.sources[study].search
        if not search or setting not in search.ranges:
            raise InputError(
                f"{setting}: {study} has an {unknown('tuned setting', setting, search.ranges if search else [])}"
            )
        return search.ranges[setting].high

    def _chosen(self, point: Point, outcomes: Outcomes) -> Point:
        def look_up(study: str, setting: str) -> float:
            row = self.planner.draft(self._fill(point, self._stand_in)).row
            matching = [o for o in outcomes[study] if all(row.get(axis) == v for axis, v in o["cell"].items())]
            if not matching:
                searched = "; ".join(outcome["name"] for outcome in outcomes[study])
                raise InputError(f"{setting}: {study} searched {searched}, and this run is none of them")
            return matching[0]["chosen"][setting]

        return self._fill(point, look_up)


def _cell(point: Point) -> str:
    return json.dumps({**point.written, "seed": None}, sort_keys=True)


def labelled(runs: list[Planned]) -> dict[str, Record]:
    """By key, what this study adds to a stored record to show it."""
    return {
        run.key: {"name": name, "row": run.row, **coverage(run.settings, run.guaranteed)}
        for run, name in zip(runs, names([run.row for run in runs]), strict=True)
    }
