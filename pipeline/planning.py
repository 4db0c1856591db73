"""Resolves and checks each run's settings, and gives it the key under which it is stored."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from itertools import compress
from typing import Any

from fl_modules import plugins
from fl_modules.data import DATASETS, format_of
from fl_modules.errors import InputError, unknown
from fl_modules.plugins import is_reference, locate
from fl_modules.registry import Choice
from fl_modules.settings import Learning, Settings, parse_settings

from .code import Code, Symbol, own_symbol, symbol
from .datasets import Datasets, dataset_id
from .devices import device_kind, numerics
from .grid import Point
from .loaded import Loaded
from .own_clients import OwnClients
from .project import Project
from .rehearsal import Rehearsal
from .snapshots import as_text, matching
from .store import run_key


@dataclass(frozen=True)
class Planned:
    settings: Settings
    basis: dict[str, str]
    """What the result depends on besides the settings: the data, the code and the numerics."""
    guaranteed: bool
    sources: dict[str, bytes]
    """The files of the project that its code is in."""
    has_data: bool = True
    """If not, its basis holds the digest that loaded runs had for the data, and it cannot be trained as it is."""

    def with_numerics(self, numerics: str) -> "Planned":
        """The same run as another kind of device, or another torch, has it."""
        return replace(self, basis={**self.basis, "numerics": numerics})

    @cached_property
    def values(self) -> dict[str, Any]:
        """Without labels, so that renaming a component retrains nothing."""
        values = {k: v.spec(labelled=False) if isinstance(v, Choice) else v for k, v in self.settings.values().items()}
        if values.get("precision") == "auto" and self.basis["numerics"].startswith("cpu"):
            values["precision"] = "fp32"
        return values

    @cached_property
    def key(self) -> str:
        return run_key(self.values, self.basis)

    @cached_property
    def row(self) -> dict[str, Any]:
        return as_row(self.settings)


def as_row(settings: Settings) -> dict[str, Any]:
    """The settings as a table shows them: components by label, and then their options."""
    values = settings.values()
    options = {k: v for key, value in values.items() for k, v in _options(key, value)}
    return {key: value.label if isinstance(value, Choice) else value for key, value in values.items()} | options


def _options(prefix: str, choice: Any) -> Iterator[tuple[str, Any]]:
    for name, value in choice.options.items() if isinstance(choice, Choice) else ():
        parts = [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, Choice)]
        for part in parts:
            yield from _options(f"{prefix}.{part.name}", part)
        if not parts:
            yield f"{prefix}.{name}", json.dumps(value) if isinstance(value, list | dict) else value


def components(settings: Settings) -> list[Choice]:
    return [part for value in settings.values().values() if isinstance(value, Choice) for part in value.walk()]


def definition(choice: Choice) -> Symbol:
    return locate(choice.name) if is_reference(choice.name) else symbol(choice.factory)


def code_roots(settings: Settings) -> list[Symbol]:
    loop = [f"fl_modules.algorithms.{module}" for module in (settings.algorithm, "fitting")]
    return [*map(own_symbol, loop), *map(definition, components(settings))]


class Planner:
    """It reads code and data once, so use a new one after they may have changed."""

    def __init__(self, project: Project) -> None:
        self.project = project
        plugins.forget()
        self.code = Code([project.root])
        self.loaded = Loaded(project)
        self.datasets = Datasets(project.data)
        self.own_clients = OwnClients(project)
        self._known: dict[str, Any] = {}
        with project.document.blame():
            self.numerics = numerics(device_kind(project.params))

    def parse(self, point: Point) -> Settings:
        """Without asking whether the defense can be computed."""
        with self.project.document.blame(*point.place, fallback=point.place[:2]):
            written = dict(point.written)
            if str(written.get("algorithm")).lower() != "mean_estimation" or "dataset" in written:
                written["dataset"] = self._dataset(written.get("dataset", "mnist"))
                written = self.own_clients.fill(written, point.study)
            if get_close_matches(str(written.get("attack")), ["suite"], cutoff=0.8):
                raise InputError(f"attack: {unknown('attack', written['attack'], ['suite'])}")
            return parse_settings(written)

    def settings(self, point: Point) -> Settings:
        settings = self.parse(point)
        with self.project.document.blame(*point.place, fallback=point.place[:2]):
            self._guaranteed(settings)
        return settings

    def draft(self, point: Point) -> Planned:
        """With its settings and its code's digest, but no look at the data, and so no true key."""
        settings = self.settings(point)
        names = repr([settings.algorithm, *(choice.name for choice in components(settings))])
        code, sources = self._once(f"code {names}", lambda: self._code(settings))
        return Planned(settings, {"code": code, "numerics": self.numerics}, self._guaranteed(settings), sources)

    def plan(self, points: Iterable[Point]) -> list[Planned]:
        """Checks every run before it touches any data, and downloads none."""
        drafts = [(point, self.draft(point)) for point in points]
        runs = []
        for point, draft in drafts:
            run = self._loaded_or_local(self._with_data(draft, point.study), point.study)
            engine = getattr(run.settings, "engine", None)
            if engine in ("triton", "graphed") and run.basis["numerics"].startswith("cpu"):
                with self.project.document.blame(*point.place, fallback=point.place[:2]):
                    raise InputError(f"engine: {engine} needs a GPU")
            runs.append(run)
        return runs

    def _with_data(self, run: Planned, study: str) -> Planned:
        if not isinstance(run.settings, Learning):
            return run
        present = self.datasets.digest(run.settings.dataset)
        data = present or self.loaded.data_digest(study, dataset_id(run.settings.dataset)) or "unknown"
        return replace(run, basis={**run.basis, "data": data}, has_data=bool(present))

    def _loaded_or_local(self, run: Planned, study: str) -> Planned:
        """A loaded record stands for the run if their keys differ in nothing but the numerics."""
        by_key = {own.key: own for own in (*map(run.with_numerics, self.loaded.numerics), run)}
        return by_key[self.loaded.choose(study, run.key, by_key)]

    def _code(self, settings: Settings) -> tuple[str, dict[str, bytes]]:
        roots = code_roots(settings)
        return self.code.digest(roots), self.code.users_files(roots, self.project.root)

    def _once(self, name: str, compute: Any) -> Any:
        if name not in self._known:
            self._known[name] = compute()
        return self._known[name]

    def _dataset(self, spec: Any) -> Any:
        """Follows `substitute` and `datasets`. A file's format is that of its suffix, unless it is named."""
        params = self.project.params
        if isinstance(spec, str):
            name = params.substitute.get(spec.lower(), spec)
            nearly = get_close_matches(name, params.datasets, n=1, cutoff=0.8)
            if nearly and name not in params.datasets and name.lower() not in DATASETS.names():
                raise InputError(f"dataset: {unknown('dataset', name, [*params.datasets, *DATASETS.names()])}")
            spec = {"label": name, **params.datasets[name]} if name in params.datasets else name
        if isinstance(spec, Mapping) and "name" not in spec and "path" in spec:
            return {"name": format_of(str(spec["path"])), **spec}
        return spec

    def _guaranteed(self, settings: Settings) -> bool:
        rehearsal = Rehearsal.of(settings)
        return self._once(f"{settings.defense.spec()} {settings.attack.spec()} {rehearsal}", rehearsal.check)


def chosen(runs: list[Planned], only: Sequence[str]) -> list[Planned]:
    """Those that meet every `setting=value`."""
    if not only:
        return runs
    if matches := list(compress(runs, matching([as_text(run.row) for run in runs], only))):
        return matches
    raise InputError("no run has all of the values under --only")


def distinct(runs: Iterable[Planned]) -> list[Planned]:
    """Cases may overlap, as sweeps through one centre do."""
    found: dict[str, Planned] = {}
    meanings: dict[str, object] = {}
    for run in runs:
        found.setdefault(run.key, run)
        cell = [value for name, value in run.row.items() if "." not in name and name != "seed"]
        for setting, choice in run.settings.values().items():
            if isinstance(choice, Choice):
                # Its options may be tuned for each cell, but it is the same component everywhere.
                label = f"{setting} {choice.label}"
                for place, meaning in ((label, choice.name), (f"{label} {cell}", choice.spec(labelled=False))):
                    if meanings.setdefault(place, meaning) != meaning:
                        raise InputError(f"{setting}: two different components share a label, {choice.label!r}")
    return list(found.values())
