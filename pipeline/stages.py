"""The stages of `dvc.yaml`. Each is a process of its own there, so each imports only what it needs."""

import json
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

from fl_modules.errors import InputError
from fl_modules.files import write_atomically

from .entries import folder_digest
from .grid import is_adaptive
from .naming import axes, standings_key
from .project import Project, say
from .report.formats import fresh, write_or_remove
from .snapshots import as_text, matching
from .store import read_lines, write_lines

if TYPE_CHECKING:
    from .planning import Planned
    from .study import Outcomes, Study

_CODE = {
    "tune": ("contest", "report.tuning"),
    "partition": ("partitioning",),
    "tables": ("report.study",),
    "variance": ("report.variance",),
}


def plan(project: Project) -> None:
    """Checks every study under `run`, and writes down what DVC cannot see by itself.

    That is a digest of each study's settings, defaults, data and code, and of each later stage's code.
    """
    from .code import own_symbol
    from .contest import open_study
    from .planning import Planner

    planner, folder = Planner(project), project.root / "results" / "_plans"
    for name in project.params.run:
        write_atomically(folder / f"{name}.runs", open_study(planner, name).fingerprint().encode())
    for stage, modules in _CODE.items():
        digest = planner.code.digest(own_symbol(f"{__package__}.{module}") for module in modules)
        write_atomically(folder / f"{stage}.code", digest.encode())


def tune(project: Project, name: str) -> None:
    outcomes: Outcomes = {}
    if is_adaptive(project.study(name)):
        from .partitioning import divide
        from .training import Trainer

        study = _open(project, name)
        divide(project, name, study.check())
        with project.turn(), Trainer(project) as trainer:
            study.resolve(trainer.train, outcomes)
    write_lines(project.searches(name), [outcomes])
    with fresh(project.reports(name) / "tuning") as folder:
        own = outcomes.get(name, [])
        chosen = {o["name"]: {**o["chosen"], f"validation_{o['metric']}": o["score"]} for o in own}
        write_atomically(project.reports(name) / "tuned.json", json.dumps(chosen, indent=1).encode() + b"\n")
        if own:
            say("\n".join(f"{outcome['name']}: chose {outcome['chosen']}" for outcome in own))
            from .report.tuning import write_tuning

            write_tuning(own, folder, drawn=standings_key(name) not in outcomes)
        else:
            (folder / "README.md").write_text("This study has no search.\n")


def partition(project: Project, name: str) -> None:
    from .partitioning import write_partitions

    write_partitions(project, name, planned_runs(project, name))


def train(project: Project, name: str, only: Sequence[str] = ()) -> None:
    """With `only`, it trains the runs that match, and exports all that are stored."""
    from .publishing import RunLogger
    from .study import labelled
    from .training import Trainer, stored

    runs = planned_runs(project, name)
    labels = labelled(runs)
    with project.turn():
        with Trainer(project) as trainer:
            log = RunLogger(project, name)
            trainer.train(name, _chosen(runs, only), lambda record: log(record | labels[record["key"]]))
        missing = {run.key: run.row for run in runs if only and stored(project, run) is None}
        varying = axes([run.row for run in runs]) if missing else []
        records = (project.store.require(key) | own for key, own in labels.items() if key not in missing)
        write_lines(project.export(name), (record | {"axes": varying} if missing else record for record in records))
        not_run = [{axis: row.get(axis) for axis in (*varying, "seed")} for row in missing.values()]
        write_or_remove(project.reports(name) / "not_run.csv", not_run)


def _chosen(runs: list["Planned"], only: Sequence[str]) -> list["Planned"]:
    if not (chosen := list(compress(runs, matching([as_text(run.row) for run in runs], only)))) and only:
        raise InputError("no run has all of the values under --only")
    return chosen


def tables(project: Project, name: str) -> None:
    from .report.study import write_study

    write_study(project.export(name), read_searches(project, name).get(standings_key(name), []), project.reports(name))


def variance(project: Project, name: str) -> None:
    with fresh(project.reports(name) / "variance") as folder:
        if standings_key(name) in read_searches(project, name):
            (folder / "README.md").write_text("A study with a suite has no variance analysis.\n")
        elif any(record["row"]["algorithm"] == "federated" for record in read_lines(project.export(name))):
            from .report.results import Results
            from .report.variance import write_variance

            write_variance(Results.read(project.export(name)).by_algorithm()["federated"], folder)
        else:
            (folder / "README.md").write_text("Only federated runs have a variance analysis.\n")


def publish(project: Project, names: Sequence[str] | None = None) -> None:
    from .publishing import publish_studies

    publish_studies(project, project.params.run if names is None else names)


def report(project: Project) -> None:
    """The ledgers and the page, from all reports that exist. A receipt spares the imports when nothing has changed."""
    reports, receipt, package = project.root / "reports", project.private / "reported", Path(__file__).parent

    def state() -> bytes:
        return " ".join(map(folder_digest, (reports, package / "report", package / "claims"))).encode()

    with project.turn():
        if not receipt.exists() or receipt.read_bytes() != state():
            from .claims import write_ledgers
            from .report.page import write_page

            write_ledgers(reports)
            write_page(reports)
            write_atomically(receipt, state())


PER_STUDY = {stage.__name__: stage for stage in (tune, partition, train, tables, variance)}
FOR_ALL = {"plan": plan, "report": report, "publish": publish}


def run(project: Project, names: Sequence[str], only: Sequence[str] = ()) -> None:
    """What `dvc repro` does, in one process."""
    for name in names:
        study = _open(project, name)
        if only and study.is_adaptive:
            raise InputError(f"--only cannot pick among the runs of {name}, which depend on a search or a suite")
        _chosen(study.check(), only)
    with project.turn():
        for name in names:
            tune(project, name)
            partition(project, name)
            train(project, name, only)
            tables(project, name)
            variance(project, name)
        report(project)
        publish(project, names)


def _open(project: Project, name: str) -> "Study":
    from .contest import open_study
    from .planning import Planner

    return open_study(Planner(project), name)


def read_searches(project: Project, name: str) -> "Outcomes":
    """A study with a fixed grid needs no `tune` stage."""
    return next(read_lines(project.searches(name))) if is_adaptive(project.study(name)) else {}


def planned_runs(project: Project, name: str) -> list["Planned"]:
    return _open(project, name).runs(read_searches(project, name))
