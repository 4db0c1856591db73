"""Until a study is whole, its reports only grow."""

from ..project.folder import Project
from ..project.reported import Snapshot, as_text
from ..records.record import Row
from ..records.store import read_lines
from .formats import write_or_remove


def is_whole(project: Project, study: str) -> bool:
    return "axes" not in next(read_lines(project.export(study)))


def keeps_tables(project: Project, study: str) -> bool:
    """Whether its tables hold a run that the exported part lacks, both under that key and with those settings."""
    if is_whole(project, study):
        return False
    exported = {record["key"]: as_text(record["row"]) for record in read_lines(project.export(study))}
    others = [run.settings for run in Snapshot(project).runs(study) if run.outcome["key"] not in exported]
    # Settings that were added since are not in the older rows.
    return not all(any(settings.items() <= row.items() for row in exported.values()) for settings in others)


def write_not_run(project: Project, study: str, rows: list[Row]) -> None:
    with project.turn("reports"):
        write_or_remove(project.reports(study) / "not_run.csv", rows)
