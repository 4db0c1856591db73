"""The stages of `dvc.yaml`. Each is a process of its own there, so each imports only what it needs."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fl_modules.files import write_atomically

from .grid import is_adaptive
from .naming import standings_key
from .project import Project, say
from .report.formats import fresh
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

            write_tuning(own, folder)
        else:
            (folder / "README.md").write_text("This study has no search.\n")


def partition(project: Project, name: str) -> None:
    from .partitioning import write_partitions

    write_partitions(project, name, planned_runs(project, name))


def train(project: Project, name: str) -> None:
    from .publishing import RunLogger
    from .study import labelled
    from .training import Trainer

    runs = planned_runs(project, name)
    labels = labelled(runs)
    with project.turn():
        with Trainer(project) as trainer:
            log = RunLogger(project, name)
            trainer.train(name, runs, lambda record: log(record | labels[record["key"]]))
        write_lines(project.export(name), (project.store.require(key) | own for key, own in labels.items()))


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


PER_STUDY = {stage.__name__: stage for stage in (tune, partition, train, tables, variance)}
FOR_ALL = {"plan": plan, "publish": publish}


def run(project: Project, names: Sequence[str]) -> None:
    """What `dvc repro` does, in one process."""
    for name in names:
        _open(project, name).check()
    with project.turn():
        for name in names:
            for stage in PER_STUDY.values():
                stage(project, name)
        publish(project, names)


def _open(project: Project, name: str) -> "Study":
    from .contest import open_study
    from .planning import Planner

    return open_study(Planner(project), name)


def read_searches(project: Project, name: str) -> "Outcomes":
    return next(read_lines(project.searches(name)))


def planned_runs(project: Project, name: str) -> list["Planned"]:
    study = _open(project, name)
    return study.runs(read_searches(project, name) if study.is_adaptive else {})
