"""The stages of `dvc.yaml`. Each is a process of its own there, so each imports only what it needs."""

import json
import os
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from fl_modules.errors import InputError
from fl_modules.files import write_atomically
from fl_modules.plugins import noting_path

from .planning.grid import is_adaptive
from .project.folder import Project, say
from .project.pulled import take_in_pulled
from .project.reported import Snapshot, as_text
from .records.rows import axes, standings_key, trials_key
from .records.store import read_lines, write_lines
from .reporting.formats import fresh, write_or_remove
from .reporting.overview import write_overview

if TYPE_CHECKING:
    from .planning.planner import Planned
    from .studies.study import Outcomes, Study

_CODE = {
    "tune": ("contest", "report.tuning"),
    "partition": ("partitioning",),
    "tables": ("report.study", "published"),
    "variance": ("report.variance",),
}


def plan(project: Project) -> None:
    """Checks every study under `run`, and writes down what DVC cannot see by itself.

    That is a digest of each study's settings, defaults, data and code, and of each later stage's code.
    """
    from .planning.code_digests import own_symbol
    from .planning.planner import Planner
    from .studies.fetching import fetch_to_train
    from .studies.fingerprints import fingerprint
    from .studies.suite_study import open_study

    take_in_pulled(project)
    planner, folder = Planner(project), project.root / "results" / "_plans"
    for name in project.params.run:
        study = open_study(planner, name)
        text = fingerprint(study)
        if planner.datasets.met_absent:
            fetch_to_train(study)
            text = fingerprint(study)
        write_atomically(folder / f"{name}.runs", text.encode())
    for stage, modules in _CODE.items():
        digest = planner.code.digest(own_symbol(f"{__package__}.{module}") for module in modules)
        write_atomically(folder / f"{stage}.code", digest.encode())


def tune(project: Project, name: str) -> None:
    if not is_adaptive(project.study(name)):
        write_searches(project, name, {}, [])
        return
    from .execution.scheduler import Trainer
    from .reporting.partition_table import divide
    from .studies.fetching import fetch_to_train

    study = _open(project, name)
    fetch_to_train(study)
    divide(project, name, study.check())
    trials: dict[str, Planned] = {}
    with project.turn(), Trainer(project) as trainer:

        def train_trials(title: str, runs: Sequence["Planned"]) -> None:
            trainer.train(title, runs)
            trials.update({run.key: run for run in runs})

        outcomes = study.resolve(train_trials, {})
    write_searches(project, name, outcomes, list(trials.values()))


def write_searches(project: Project, name: str, outcomes: "Outcomes", trials: list["Planned"]) -> None:
    """The trials' records go with the outcomes, since DVC may restore those for a store that lacks them."""
    records = {trials_key(name): [project.store.require(run.key) for run in trials]} if trials else {}
    write_lines(project.searches(name), [outcomes | records])
    with project.turn("reports"), fresh(project.reports(name) / "tuning") as folder:
        own = outcomes.get(name, [])
        chosen = {o["name"]: {**o["chosen"], f"validation_{o['metric']}": o["score"]} for o in own}
        write_atomically(project.reports(name) / "tuned.json", json.dumps(chosen, indent=1).encode() + b"\n")
        if own:
            say("\n".join(f"{outcome['name']}: chose {outcome['chosen']}" for outcome in own))
            from .reporting.trials import write_tuning

            write_tuning(own, folder, drawn=standings_key(name) not in outcomes)
        else:
            (folder / "README.md").write_text("This study has no search.\n")


def partition(project: Project, name: str) -> None:
    from .reporting.partition_table import write_partitions

    write_partitions(project, name, planned_runs(project, name))


def train(project: Project, name: str, only: Sequence[str] = ()) -> None:
    """With `only`, it trains the runs that match, and exports all that are stored."""
    from .execution.scheduler import Trainer
    from .planning.planner import chosen
    from .studies.fetching import fetch_to_train
    from .studies.fingerprints import settle
    from .studies.study import labelled
    from .tracking.syncing import RunLogger

    study, outcomes = _open(project, name), read_searches(project, name)
    runs = study.runs(outcomes)
    if study.planner.datasets.met_absent:
        fetch_to_train(study, only)
        runs = study.runs(outcomes)
    labels = labelled(runs)
    with project.turn():
        with Trainer(project) as trainer:
            log = RunLogger(project, name)
            trainer.train(name, chosen(runs, only), lambda planned, record: log(record | labels[planned]))
        export(project, name, runs, whole=not only)
        if "DVC_STAGE" in os.environ:
            settle(study)


def export(project: Project, name: str, runs: list["Planned"], whole: bool) -> None:
    """Unless the study must be `whole`, runs that the store lacks are listed as not run.

    The others then carry the `axes` of the whole study.
    """
    from .execution.scheduler import stored
    from .studies.study import labelled

    missing = {} if whole else {run.key: run for run in runs if stored(project, run) is None}
    varying = axes([run.row for run in runs]) if missing else []
    shared = {"definition": project.definition(name), **({"axes": varying} if missing else {})}
    present = {key: own for key, own in labelled(runs).items() if key not in missing}
    write_lines(project.export(name), (project.store.require(key) | own | shared for key, own in present.items()))
    if not (missing and _would_shrink(project, name)):
        write_not_run(project, name, list(missing.values()), varying)


def _would_shrink(project: Project, name: str) -> bool:
    """Whether the study's tables hold a run that its export lacks, under that key or with those settings."""
    exported = [(record["key"], as_text(record["row"])) for record in read_lines(project.export(name))]
    keys = {key for key, _ in exported}
    others = [run.settings for run in Snapshot(project).runs(name) if run.outcome["key"] not in keys]
    # Settings that were added since are not in the older rows.
    return not all(any(settings.items() <= row.items() for _, row in exported) for settings in others)


def write_not_run(project: Project, name: str, missing: list["Planned"], varying: list[str]) -> None:
    rows = [{axis: run.row.get(axis) for axis in (*varying, "seed")} for run in missing]
    with project.turn("reports"):
        write_or_remove(project.reports(name) / "not_run.csv", rows)


def tables(project: Project, name: str) -> None:
    from .records.published import Published, read_published, without_timings, write_published
    from .reporting.study_report import write_study

    outcomes, reports = read_searches(project, name), project.reports(name)
    standings = outcomes.get(standings_key(name), [])
    first = next(read_lines(project.export(name)))
    is_whole = "axes" not in first  # see `export`
    with project.turn("reports"):
        # Until a study is whole, its records only grow.
        earlier = Published([], []) if is_whole else read_published(reports)
        records = chain(read_lines(project.export(name)), outcomes.get(trials_key(name), []), earlier.records)
        # Timings would make every regeneration differ, but a leaderboard shows them.
        kept = records if standings else map(without_timings, records)
        if _keeps_tables(project, name):
            write_published(reports, earlier.searches, kept, earlier.definition)
            say(
                f"{name}: its tables hold runs that have not been made again, so they stay, and only its records grew. "
                f"Run the whole study to replace them, or delete {reports.relative_to(project.root)} first."
            )
            return
        write_published(reports, outcomes.get(name, []), kept, first.get("definition"))
        write_study(project.export(name), standings, reports)
        (reports / "curves.csv").unlink(missing_ok=True)  # the thinned curves of older reports
        if is_whole:  # DVC may have restored the export, with no `train` stage to remove this
            (reports / "not_run.csv").unlink(missing_ok=True)


def _keeps_tables(project: Project, name: str) -> bool:
    """Part of a study never replaces reports that hold more."""
    return "axes" in next(read_lines(project.export(name))) and _would_shrink(project, name)


def variance(project: Project, name: str) -> None:
    if _keeps_tables(project, name):
        return
    with project.turn("reports"), fresh(project.reports(name) / "variance") as folder:
        if standings_key(name) in read_searches(project, name):
            (folder / "README.md").write_text("A study with a suite has no variance analysis.\n")
        elif any(record["row"]["algorithm"] == "federated" for record in read_lines(project.export(name))):
            from .reporting.results import Results
            from .reporting.variance import write_variance

            write_variance(Results.read(project.export(name)).by_algorithm()["federated"], folder)
        else:
            (folder / "README.md").write_text("Only federated runs have a variance analysis.\n")


def publish(project: Project, names: Sequence[str] | None = None) -> None:
    from .tracking.syncing import publish_studies

    publish_studies(project, project.params.run if names is None else names)


def report(project: Project) -> None:
    write_overview(project)


PER_STUDY = {stage.__name__: stage for stage in (tune, partition, train, tables, variance)}
FOR_ALL = {"plan": plan, "report": report, "publish": publish}


def run(project: Project, names: Sequence[str], only: Sequence[str] = ()) -> None:
    """What `dvc repro` does, in one process."""
    from .project.loaded import take_in_lacking
    from .records.published import read_published
    from .studies.fetching import fetch_to_train

    take_in_pulled(project)
    for name in names:
        if only and is_adaptive(project.study(name)):
            raise InputError(f"--only cannot pick among the runs of {name}, which depend on a search or a suite")
        if only:  # its tables will hold the published runs too
            take_in_lacking(project, name, read_published(project.reports(name)).records)
        with noting_path():
            fetch_to_train(study := _open(project, name), only)
            _check_memory(study, only)
    with project.turn():
        for name in names:
            for stage in (tune, partition, partial(train, only=only), tables, variance):
                with noting_path():
                    stage(project, name)
        report(project)
        publish(project, names)


def _check_memory(study: "Study", only: Sequence[str]) -> None:
    """Before any study trains. A search's runs are not known yet, and are checked as they come."""
    from .execution.budget import Budget
    from .execution.scheduler import stored
    from .planning.planner import chosen

    if not study.is_adaptive:
        missing = [run for run in chosen(study.runs({}), only) if stored(study.project, run) is None]
        with study.project.document.blame("studies", study.name):
            if refusal := Budget(study.project).refusal(missing):
                raise InputError(refusal)


def _open(project: Project, name: str) -> "Study":
    from .planning.planner import Planner
    from .studies.suite_study import open_study

    return open_study(Planner(project), name)


def read_searches(project: Project, name: str) -> "Outcomes":
    """A study with a fixed grid needs no `tune` stage."""
    return next(read_lines(project.searches(name))) if is_adaptive(project.study(name)) else {}


def planned_runs(project: Project, name: str) -> list["Planned"]:
    return _open(project, name).runs(read_searches(project, name))
