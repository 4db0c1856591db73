"""`byzlab verify --adopt`: keeps the runs of an earlier byzlab that today's would make the same."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from fl_modules.errors import InputError

from ..execution.scheduler import Scheduler
from ..planning.planner import Planner
from ..project.folder import Project, say
from ..project.loaded import Loaded, take_in_lacking
from ..project.pulled import take_in_pulled
from ..records.published import read_published
from ..records.record import Record
from ..records.rows import names
from ..records.sameness import has_same_bits, has_same_set_up
from ..records.store import UNKNOWN
from ..studies.fetching import fetch_datasets
from ..studies.kinds import open_study
from ..studies.progress import replay
from .earlier import check_checkout, revision, train_as_before
from .evidence import Evidence
from .predecessors import Predecessors, Succession


def adopt(project: Project, studies: Sequence[str], earlier: Path | None) -> bool:
    """Returns whether every run that could be a candidate was adopted."""
    for name in studies:
        project.study(name)
    if earlier:
        check_checkout(earlier)
    take_in_pulled(project)
    for name in studies:
        take_in_lacking(project, name, read_published(project.reports(name)).records)
    with (
        project.turn(),
        TemporaryDirectory() as scratch,
        Scheduler(replace(project, scratch=Path(scratch))) as scheduler,
    ):
        adoption = _Adoption(project, scheduler, earlier)
        left = [adoption.adopt(name) for name in studies]
    return not any(left)


class _Adoption:
    """What one study's runs have shown holds for the next study too."""

    def __init__(self, project: Project, scheduler: Scheduler, earlier: Path | None) -> None:
        self.project, self.scheduler, self.earlier = project, scheduler, earlier
        self.evidence = Evidence()

    def adopt(self, study: str) -> int:
        """Returns how many candidates are left. A search asks for more runs as those before them are adopted."""
        adopted = 0
        while True:
            candidates, missing, planner = self._candidates(study)
            while witnesses := self.evidence.next_witnesses(candidates):
                self._retrain(study, witnesses, planner)
            confirmed = list(filter(self.evidence.confirms, candidates))
            if not confirmed:
                break
            self._store(study, confirmed)
            adopted += len(confirmed)
        print(f"{study}: {adopted} runs adopted, {len(candidates)} not confirmed")
        if others := missing - len(candidates):
            print(f"{others} more have no earlier run with the same settings, data and code of yours.")
        if candidates and self.evidence.is_inconsistent:
            print("No one setting explains the difference, so only runs that were themselves retrained are adopted.")
        if adopted:
            print(f"`byzlab report {study}` brings its reports up to date.")
        return len(candidates)

    def _candidates(self, name: str) -> tuple[list[Succession], int, Planner]:
        """With the number of runs that the store lacks."""
        study = open_study(Planner(self.project), name)
        missing = replay(study).missing
        found = Predecessors(study.planner).of(missing)
        if fetch_datasets(study, [own.run for own in found]):
            return self._candidates(name)
        return found, len(missing), study.planner

    def _retrain(self, study: str, witnesses: list[Succession], planner: Planner) -> None:
        runs = [own.run.with_basis(numerics=planner.numerics) for own in witnesses]
        runs = [run.with_basis(used=UNKNOWN) if run.sources else run for run in runs]
        self.scheduler.train(study, runs)
        again = {
            own.record["key"]: self.scheduler.project.store.require(run.key)
            for own, run in zip(witnesses, runs, strict=True)
        }
        # Where another machine's rounding may be all that differs, the old code gets its turn on this one.
        unsettled = [
            record
            for record in (own.record for own in witnesses)
            if not has_same_bits(record, again[record["key"]]) and not has_same_set_up(record, again[record["key"]])
        ]
        remade = self._remake(unsettled, again)
        for own, name in zip(witnesses, names([run.row for run in runs]), strict=True):
            key = own.record["key"]
            self.evidence.add(own, is_equal := has_same_bits(remade.get(key, own.record), again[key]))
            how = " when both versions ran here" if key in remade else ""
            print(f"{'bit-equal' if is_equal else 'different'}{how}: {study}, {name}")

    def _remake(self, records: list[Record], again: dict[str, Record]) -> dict[str, Record]:
        """By key, what the earlier code makes here. It is left out where that code cannot be run."""
        remade: dict[str, Record] = {}
        for commit in dict.fromkeys(map(revision, records)):
            own = [record for record in records if revision(record) == commit]
            try:
                made = train_as_before(self.project, [_in_precision(r, again[r["key"]]) for r in own], self.earlier)
            except InputError as error:
                say(f"{len(own)} runs come from another kind of machine, and {error}.")
            else:
                remade |= {record["key"]: new for record, new in zip(own, made, strict=True)}
        return remade

    def _store(self, study: str, confirmed: list[Succession]) -> None:
        records = [self._adopted(own) for own in confirmed]
        for record in records:
            self.project.store.put(record)
        with self.project.turn("reports"):
            loaded = Loaded(self.project)
            were_loaded = [record for record in records if record["provenance"]["adopted_from"] in loaded.keys]
            if were_loaded:
                loaded.add(study, were_loaded)

    def _adopted(self, succession: Succession) -> Record:
        record, run = succession.record, succession.run
        provenance = {name: value for name, value in record["provenance"].items() if not name.startswith("confirmed")}
        provenance |= {"adopted_from": record["key"], "confirmed_commit": self.project.commit}
        if self.project.is_modified([]):
            provenance["confirmed_modified"] = True
        return {**record, "key": run.key, "settings": run.values, "basis": run.basis, "provenance": provenance}


def _in_precision(record: Record, other: Record) -> Record:
    """Older records of a GPU say `auto`."""
    if "precision" not in record["settings"]:
        return record
    return {**record, "settings": record["settings"] | {"precision": other["settings"]["precision"]}}
