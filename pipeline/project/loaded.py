"""Which records came from reports. Only those stand for runs that this machine would round differently."""

import json
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from fl_modules.files import write_atomically

from ..records.published import without_labels, without_timings
from ..records.record import Record
from ..records.store import DamagedRecordError, digest
from .folder import Project, say


@dataclass
class _Index:
    """What has been loaded for one study."""

    numerics: dict[str, str] = field(default_factory=dict)
    """By key."""
    loads: dict[str, int] = field(default_factory=dict)
    """By key, the number of the last load that held the record."""
    data: dict[str, str] = field(default_factory=dict)
    """The digest of each dataset's files, by that of its settings."""


class Loaded:
    def __init__(self, project: Project) -> None:
        self.folder, self.store = project.private / "loaded", project.store
        self._sound: dict[str, bool] = {}

    def partition(self, study: str) -> Path:
        """The study's `partition.csv` as it was loaded, since only the dataset could give its rows again."""
        return self.folder / study / "partition.csv"

    def add(self, study: str, records: Iterable[Record]) -> None:
        index = self._indexes.setdefault(study, _Index())
        number = 1 + max(index.loads.values(), default=0)
        for record in reversed(list(records)):  # those of the study's tables come first, and so prevail
            key, basis = record["key"], record["basis"]
            index.numerics[key], index.loads[key] = basis["numerics"], number
            if "data" in basis:
                index.data[digest(record["settings"]["dataset"])] = basis["data"]
        write_atomically(self.folder / study / "index.json", json.dumps(asdict(index)).encode())

    @cached_property
    def keys(self) -> set[str]:
        return {key for index in self._indexes.values() for key in index.numerics}

    @cached_property
    def numerics(self) -> list[str]:
        return sorted({own for index in self._indexes.values() for own in index.numerics.values()})

    def data_digest(self, study: str, dataset: str) -> str | None:
        """What the study's loaded runs were made from, or else another study's."""
        indexes = (self._indexes.get(study, _Index()), *self._indexes.values())
        return next((index.data[dataset] for index in indexes if dataset in index.data), None)

    def choose(self, study: str, local: str, keys: Collection[str]) -> str:
        """Among one run's keys, the study's latest loaded record, or else this machine's, or else another study's.

        A study's own come first because its searches, replayed on other scores, would ask for other runs.
        """
        loads = self._indexes.get(study, _Index()).loads
        own = sorted((key for key in keys if key in loads), key=lambda key: -loads[key])
        order = dict.fromkeys([*own, local, *(key for key in keys if key in self.keys)])
        return next(filter(self._is_sound, order), local) if len(order) > 1 else local

    @cached_property
    def _indexes(self) -> dict[str, _Index]:
        indexes = {}
        for file in sorted(self.folder.glob("*/index.json")):
            try:
                indexes[file.parent.name] = _Index(**json.loads(file.read_bytes()))
            except (ValueError, TypeError) as error:
                raise DamagedRecordError(f"{file} is damaged; delete it, and run `byzlab load`") from error
        return indexes

    def _is_sound(self, key: str) -> bool:
        if key not in self._sound:
            try:
                self._sound[key] = self.store.get(key) is not None
            except DamagedRecordError as error:
                say(f"{error}; `byzlab load` restores a published record.")
                self._sound[key] = False
        return self._sound[key]


def take_in(project: Project, study: str, records: list[Record]) -> None:
    """Adds records that were made elsewhere to the store, and lets them stand for their runs on any device."""
    if not records:
        return
    with project.turn("reports"):
        loaded = Loaded(project)
        loaded.add(study, records)
        if (partition := project.reports(study) / "partition.csv").exists():
            write_atomically(loaded.partition(study), partition.read_bytes())
        new = [record for record in map(without_labels, records) if _is_new(project, record)]
        for record in new:
            project.store.put(record)
    say(f"{study}: {len(new)} of {len(records)} published records added to the store")


def _is_new(project: Project, record: Record) -> bool:
    """A stored record stays, unless it is damaged or the same but for lacking the timings."""
    try:
        kept = project.store.get(record["key"])
    except DamagedRecordError as error:
        say(f"{error}; the published record replaces it.")
        return True
    return kept is None or (kept != record and kept == without_timings(record))


def take_in_lacking(project: Project, study: str, records: Iterable[Record]) -> None:
    """Those that are stored were likely made here, and must not stand in for runs on another device."""
    take_in(project, study, [record for record in records if not project.store.file(record["key"]).exists()])
