"""Runs `dvc repro` on studies that are not under `run`."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from ruamel.yaml.nodes import SequenceNode

from fl_modules.files import write_atomically

from .config import Document
from .project import Project


def repro(project: Project, studies: Sequence[str]) -> int:
    """DVC takes the list from `params.yaml` alone, so `run` is swapped for the length of the call."""
    for study in studies:
        project.study(study)
    file = project.root / "params.yaml"
    before = swap_run(file, f" [{', '.join(dict.fromkeys(studies))}]")
    try:
        with subprocess.Popen(["dvc", "repro"], cwd=project.root) as dvc:
            try:
                return dvc.wait()
            finally:
                dvc.terminate()
    finally:
        swap_run(file, before)


def swap_run(file: Path, text: str) -> str:
    """Changes nothing else, so edits made in the meantime are kept. Returns the text that was there."""
    whole = file.read_bytes().decode()
    body = whole.removeprefix("\ufeff")
    key, value = Document(body).find("run")
    assert key and isinstance(value, SequenceNode)
    # A list written in lines ends where the next key starts, so take the end of its last item.
    start, end = (
        body.index(":", key.end_mark.index) + 1,
        (value if value.flow_style else value.value[-1]).end_mark.index,
    )
    write_atomically(file, (whole.removesuffix(body) + body[:start] + text + body[end:]).encode())
    return body[start:end]
