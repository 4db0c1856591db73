"""What DVC is told of a study: a text that changes whenever its results may."""

from pathlib import Path
from uuid import uuid4

from fl_modules.files import write_atomically

from ..project.folder import Project
from ..records.store import digest
from .progress import replay
from .study import Study


def fingerprint(study: Study) -> str:
    """Until a user's code has run, nobody knows what it reads, so DVC gets a text that it has never seen."""
    known = _known(study)
    if known is None:
        write_atomically(_folder(study.project) / f"{study.name}.pending", (token := uuid4().hex).encode())
        return token
    (_folder(study.project) / f"{study.name}.pending").unlink(missing_ok=True)
    alias = _folder(study.project) / known
    return alias.read_text() if alias.exists() else known


def settle(study: Study) -> None:
    """After the training that followed such a text, it stands for the true one, so that DVC finds nothing to do."""
    pending = _folder(study.project) / f"{study.name}.pending"
    if pending.exists() and (known := _known(study)):
        pending.replace(_folder(study.project) / known)


def _known(study: Study) -> str | None:
    parts = [study.name, study.fingerprint(), study.project.definition(study.name)]
    if not any(run.sources for run in study.check_with_sources()):
        return digest(parts)
    progress = replay(study)
    return None if progress.missing else digest([parts, sorted(run.key for run in progress.stored)])


def _folder(project: Project) -> Path:
    return project.private / "fingerprints"
