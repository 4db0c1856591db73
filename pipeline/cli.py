"""The `byzlab` command. Commands import what they need, so that `--help` is instant."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .project import Project

Arguments = argparse.Namespace


def _project(arguments: Arguments) -> "Project":
    from .project import Project

    devices = getattr(arguments, "devices", None)
    if devices is None:
        return Project.open()
    return Project.open(
        devices=int(devices) if devices.isdigit() else devices.split(",") if ":" in devices else devices
    )


def _run(arguments: Arguments) -> None:
    from . import stages

    project = _project(arguments)
    stages.run(project, arguments.studies or project.params.run)


def _repro(arguments: Arguments) -> int:
    from .repro import repro

    return repro(_project(arguments), arguments.studies)


def _init(arguments: Arguments) -> None:
    from .scaffold import init

    init(arguments.folder)


def _stage(arguments: Arguments) -> None:
    from . import stages

    if arguments.study is None:
        stages.FOR_ALL[arguments.stage](_project(arguments))
    else:
        stages.PER_STUDY[arguments.stage](_project(arguments), arguments.study)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("byzlab", description="Experiments in Byzantine-robust federated learning.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(action: Callable[[Arguments], int | None], summary: str) -> argparse.ArgumentParser:
        own = commands.add_parser(action.__name__.strip("_"), help=summary, description=summary)
        own.set_defaults(action=action)
        return own

    run = command(_run, "train and report studies of ./params.yaml, without DVC")
    run.add_argument("studies", nargs="*", metavar="STUDY", help="by default, those under `run`")
    run.add_argument("--devices", help="auto, cpu, cuda, a number of workers, or a list such as cuda:0,cuda:1")

    repro = command(_repro, "run `dvc repro` on studies that are not under `run`")
    repro.add_argument("studies", nargs="+", metavar="STUDY")

    init = command(_init, "make a git and DVC project with params.yaml, dvc.yaml and an example defense")
    init.add_argument("folder", type=Path, metavar="DIR")

    stages = command(_stage, "run one stage, as dvc.yaml does").add_subparsers(dest="stage", required=True)
    for stage in ("plan", "publish"):
        stages.add_parser(stage).set_defaults(study=None)
    for stage in ("tune", "partition", "train", "tables", "variance"):
        stages.add_parser(stage).add_argument("study")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    from fl_modules.errors import InputError, TrainingError

    from .processes import stop_cleanly
    from .store import DamagedRecordError

    stop_cleanly()
    try:
        return arguments.action(arguments) or 0
    except InputError as error:
        message, code = str(error), 2
    except (TrainingError, DamagedRecordError, OSError) as error:
        message, code = str(error), 1
    except KeyboardInterrupt:
        message, code = "interrupted; finished runs are stored", 130
    print(f"byzlab: {message}", file=sys.stderr)
    return code
