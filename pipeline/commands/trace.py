"""`byzlab trace`: from a table's cell to its runs."""

from argparse import Namespace
from collections.abc import Sequence
from itertools import compress

from fl_modules.errors import InputError

from ..project.folder import Project
from ..project.reported import Snapshot, Text, matching
from ..records.rows import names
from ..tracking.syncing import run_pages
from .options import open_project


def main(arguments: Namespace) -> None:
    print(trace(open_project(arguments), arguments.study, arguments.cell))


def trace(project: Project, study: str, cell: Sequence[str]) -> str:
    project.study(study)
    runs = Snapshot(project).runs(study)
    if not runs:
        raise InputError(f"reports/{study}/runs.csv does not exist; run the study first")
    rows = [run.settings for run in runs]
    chosen = compress(zip(runs, names(rows), strict=True), matching(rows, cell))
    pages = run_pages(project, study)
    blocks = [
        f"{name}\n  result:   {_pairs(run.outcome)}\n  settings: {_pairs(run.settings)}\n"
        f"  made by:  {_pairs(run.provenance)}\n  MLflow:   {pages.get(run.outcome['key'], 'not logged here')}"
        for run, name in chosen
    ]
    return "\n\n".join(blocks) or "No run has all of these values."


def _pairs(values: Text) -> str:
    return "; ".join(f"{name}={value}" for name, value in values.items() if value)
