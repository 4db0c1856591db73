"""The `byzlab` command. Commands import what they need, so that `--help` is instant."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .project.folder import Project

Arguments = argparse.Namespace


def _project(arguments: Arguments) -> "Project":
    from .project.folder import Project

    devices = getattr(arguments, "devices", None)
    if devices is None:
        return Project.open()
    return Project.open(
        devices=int(devices) if devices.isdigit() else devices.split(",") if ":" in devices else devices
    )


def _run(arguments: Arguments) -> None:
    from . import stages

    project = _project(arguments)
    stages.run(project, arguments.studies or project.params.run, arguments.only)


def _load(arguments: Arguments) -> None:
    from .commands.load import load

    load(_project(arguments), arguments.studies)


def _report(arguments: Arguments) -> None:
    from .commands.report import report_stored

    project = _project(arguments)
    report_stored(project, arguments.studies or project.params.run)


def _repro(arguments: Arguments) -> int:
    from .commands.repro import repro

    return repro(_project(arguments), arguments.studies)


def _init(arguments: Arguments) -> None:
    from .commands.init import init

    init(arguments.folder)


def _list(arguments: Arguments) -> None:
    from .commands import list as catalogue

    sections = catalogue.settings() if arguments.what == "settings" else catalogue.components()
    print((catalogue.as_markdown if arguments.markdown else catalogue.as_text)(sections), end="")


def _check(arguments: Arguments) -> int:
    from .commands.list import check
    from .project.params import Document

    return 0 if check(Document(arguments.component, "the component").data(), arguments.attack) else 1


def _plan(arguments: Arguments) -> None:
    from .commands.plan import forecast

    project = _project(arguments)
    for study in arguments.studies or project.params.run:
        print(forecast(project, study))


def _audit(arguments: Arguments) -> None:
    from .commands.audit import audit
    from .commands.audit_formats import FORMATS

    print(FORMATS[arguments.format](audit(_project(arguments), arguments.old, arguments.new)))


def _trace(arguments: Arguments) -> None:
    from .commands.trace import trace

    print(trace(_project(arguments), arguments.study, arguments.cell))


def _verify(arguments: Arguments) -> int:
    from fl_modules.errors import InputError

    from .adoption.adopting import adopt
    from .commands.verify import verify

    if arguments.earlier and not arguments.adopt:
        raise InputError("--earlier goes with --adopt")
    project = _project(arguments)
    studies = arguments.studies or project.params.run
    if arguments.adopt:
        return 0 if adopt(project, studies, arguments.earlier) else 1
    return 0 if verify(project, studies, arguments.sample) else 1


def _gc(arguments: Arguments) -> None:
    from .commands.gc import clean

    clean(_project(arguments), arguments.delete, arguments.yes)


def _bench(arguments: Arguments) -> None:
    from .bench import bench

    bench(arguments.parts, arguments.device, arguments.repeats, arguments.small)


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
    run.add_argument(
        "--only",
        nargs="+",
        default=[],
        metavar="SETTING=VALUE",
        help="train just these runs, and mark the rest as not run",
    )

    load = command(_load, "take published runs into the store and MLflow, without training")
    load.add_argument("studies", nargs="*", metavar="STUDY", help="by default, all under reports/")

    report = command(_report, "write reports and records from the runs stored so far, without training")

    repro = command(_repro, "run `dvc repro` on studies that are not under `run`")
    repro.add_argument("studies", nargs="+", metavar="STUDY")

    init = command(_init, "make a git and DVC project with params.yaml, dvc.yaml and an example defense")
    init.add_argument("folder", type=Path, metavar="DIR")

    listing = command(_list, "show the components or the settings, with their defaults")
    listing.add_argument("what", nargs="?", choices=("components", "settings"), default="components")
    listing.add_argument("--markdown", action="store_true")

    check = command(_check, "run the contracts on a defense or an attack")
    check.add_argument("component", help="as in params.yaml: file.py:Name, or '{name: file.py:Name, option: 1}'")
    check.add_argument("--attack", action="store_true", help="a plain function is otherwise taken for a defense")

    plan = command(_plan, "say what is stored, what would train and why, and roughly at what cost")
    verify = command(_verify, "retrain a sample of stored runs and compare; exits 1 if any is different")
    verify.add_argument("--sample", type=int, default=3, metavar="N", help="runs of each study (default 3)")
    verify.add_argument(
        "--adopt", action="store_true", help="keep an earlier byzlab's runs, where retraining some shows the same bits"
    )
    verify.add_argument(
        "--earlier", type=Path, metavar="DIR", help="with --adopt, a checkout of that byzlab, for other machines' runs"
    )
    for own in (run, report, plan, verify):
        own.add_argument("studies", nargs="*", metavar="STUDY", help="by default, those under `run`")
        own.add_argument("--devices", help="auto, cpu, cuda, a number of workers, or a list such as cuda:0,cuda:1")

    audit = command(_audit, "show which settings changed between two revisions, by whom, and what moved")
    audit.add_argument("old", nargs="?", default="HEAD", metavar="REV", help="by default, HEAD")
    audit.add_argument("new", nargs="?", metavar="REV", help="by default, the working tree")
    audit.add_argument("--format", choices=("text", "markdown", "json"), default="text")

    trace = command(_trace, "show the runs behind a table's cell, with their provenance and MLflow pages")
    trace.add_argument("study", metavar="STUDY")
    trace.add_argument("cell", nargs="*", metavar="SETTING=VALUE")

    gc = command(_gc, "show the stored runs that nothing uses any more")
    gc.add_argument("--delete", action="store_true", help="remove them, after asking")
    gc.add_argument("--yes", action="store_true", help="with --delete, answer yes")

    bench = command(_bench, "time byzlab against its baselines, on made-up data")
    bench.add_argument(
        "parts",
        nargs="*",
        metavar="PART",
        help="training, rounds, models, defenses, population, workers, commands, scale, paper",
    )
    bench.add_argument("--device", help="by default, the first GPU or else the CPU")
    bench.add_argument("--repeats", type=int, default=5)
    bench.add_argument("--small", action="store_true", help="tiny sizes, which only show that it works")

    stages = command(_stage, "run one stage, as dvc.yaml does").add_subparsers(dest="stage", required=True)
    for stage in ("plan", "report", "publish"):
        stages.add_parser(stage).set_defaults(study=None)
    for stage in ("tune", "partition", "train", "tables", "variance"):
        stages.add_parser(stage).add_argument("study")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    from fl_modules.errors import InputError, TrainingError

    from .execution.processes import stop_cleanly
    from .records.store import DamagedRecordError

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
