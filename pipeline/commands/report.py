"""`byzlab report`: a study's reports from whatever is stored, even while another process trains the rest."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from fl_modules.errors import InputError

from .. import stages
from ..planning.planner import Planner
from ..project.folder import Project, say
from ..project.loaded import take_in
from ..records.published import read_published, without_timings, write_published
from ..records.rows import axes
from ..reporting.growing import keeps_tables, write_not_run
from ..studies.exports import export, rows_by
from ..studies.kinds import open_study
from ..studies.progress import Progress, replay
from ..studies.study import Study
from ..studies.suite_study import SuiteStudy
from .options import open_project, studies_of


def main(arguments: Namespace) -> None:
    project = open_project(arguments)
    report_stored(project, studies_of(arguments, project))


def report_stored(project: Project, names: Sequence[str]) -> None:
    """Published records count as stored, so that the work of several machines adds up."""
    with project.turn("reports"), TemporaryDirectory() as scratch:
        for name in names:
            project.study(name)
            take_in(project, name, read_published(project.reports(name)).records)
        planner = Planner(project)
        studies = [open_study(planner, name) for name in names]
        progresses = [_checked_progress(study) for study in studies]
        apart = replace(project, scratch_results=Path(scratch))  # a `dvc repro` may be writing to results/
        for study, progress in zip(studies, progresses, strict=True):
            say(f"{study.name}: {len(progress.stored)} runs stored, {len(progress.missing)} not run")
            if _has_tables(study, progress):
                _write_reports(apart, study.name, progress)
            else:
                _write_records(study, progress)
                say(f"{study.name}: its tables wait for more runs, so only its records and not_run.csv were written")
        stages.report(project)


def _checked_progress(study: Study) -> Progress:
    progress = replay(study)
    if not progress.stored:
        raise InputError(f"no run of {study.name} is stored; `byzlab plan {study.name}` says why")
    return progress


def _has_tables(study: Study, progress: Progress) -> bool:
    if isinstance(study, SuiteStudy):  # the worst case over some of the attacks would flatter a defense
        return not progress.missing
    return bool({run.key for run in progress.runs} & {run.key for run in progress.stored})


def _write_reports(project: Project, name: str, progress: Progress) -> None:
    assert progress.outcomes is not None
    stages.write_searches(project, name, progress.outcomes, progress.trials)
    stages.partition(project, name)
    not_run = export(project, name, progress.runs, whole=False)
    if not keeps_tables(project, name):
        write_not_run(project, name, not_run)
    stages.tables(project, name)
    stages.variance(project, name)


def _write_records(study: Study, progress: Progress) -> None:
    """Any earlier tables stay, and so do the records behind them."""
    project, reports = study.project, study.project.reports(study.name)
    earlier = read_published(reports)
    stored = (project.store.require(run.key) for run in progress.stored)
    records = stored if isinstance(study, SuiteStudy) else map(without_timings, stored)
    write_published(reports, earlier.searches, [*earlier.records, *records], earlier.definition)
    varying = axes([run.row for run in (*progress.stored, *progress.missing)])
    write_not_run(project, study.name, rows_by(varying, progress.missing))
