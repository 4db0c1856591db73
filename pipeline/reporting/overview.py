"""The report stage: the ledgers and the page, from all reports that exist."""

import json
from collections.abc import Iterable
from pathlib import Path

import fl_modules
from fl_modules.files import write_atomically

from ..project.folder import Project, say
from ..records.store import digest
from ..tracking.views import folder_digest


def write_overview(project: Project) -> None:
    """A receipt spares the imports when nothing has changed."""
    reports, receipt = project.root / "reports", project.private / "reported.json"
    with project.turn("reports"):
        last = json.loads(receipt.read_bytes()) if receipt.exists() else {"files": [], "state": None}
        if last["state"] == _state(project, last["files"]):
            return
        from .claims import write_ledgers
        from .outdated import Outdated
        from .page import write_page

        outdated = Outdated(project)
        studies = sorted(file.parent.name for file in reports.glob("*/runs.csv"))
        reasons = {study: reason for study in studies if (reason := outdated.reason(study))}
        if reasons:
            say(f"reports/index.html marks these as out of date: {', '.join(reasons)}")
        write_ledgers(reports)
        write_page(reports, reasons)
        files = list(map(str, outdated.looked_at))
        write_atomically(receipt, json.dumps({"files": files, "state": _state(project, files)}).encode())


def _state(project: Project, files: Iterable[str]) -> str:
    packages = (Path(__file__).parent, Path(fl_modules.__file__).parent)
    code = [file for package in packages for file in sorted(package.rglob("*.*")) if "__pycache__" not in file.parts]
    paths = [*code, *map(Path, files)]
    changed_at = [path.stat().st_mtime_ns if path.exists() else None for path in paths]
    studies = {name: project.definition(name) for name in project.params.studies}
    return digest([folder_digest(project.root / "reports"), studies, changed_at])
