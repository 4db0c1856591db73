"""`byzlab init`: a git and DVC project of one's own, from the files that this repository itself runs on."""

import os
import re
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from fl_modules.errors import InputError

from ..project.folder import say

_TEMPLATES = Path(__file__).parents[1] / "templates"
_FILES = {
    "params.yaml": "params.yaml",
    "dvc.yaml": "stages.yaml",  # under its own name, DVC would take it for a pipeline of this repository
    "curves.vl.json": "curves.vl.json",
    "my_defense.py": "my_defense.py",
    ".gitignore": "gitignore",
    ".dvcignore": "dvcignore",
}
"""Each file of a new project, and its template."""


def main(arguments: Namespace) -> None:
    init(arguments.folder, arguments.papers)


def init(folder: Path, papers: bool = False) -> None:
    if taken := [name for name in _FILES if (folder / name).exists()]:
        raise InputError(f"{folder} already has {', '.join(taken)}; nothing was written")
    folder.mkdir(parents=True, exist_ok=True)
    dvc = [sys.executable, "-m", "dvc"]
    quiet = [[*dvc, "config", setting, "false"] for setting in ("core.analytics", "core.check_update")]
    asked = subprocess.run(["git", "rev-parse", "--show-cdup"], cwd=folder, capture_output=True, encoding="utf-8")
    setup = [["git", "init", "--quiet"]] if asked.returncode else []
    if not (folder / ".dvc").exists():
        is_subfolder = bool(asked.stdout.strip())
        setup.append([*dvc, "init", "--quiet", *(["--subdir"] if is_subfolder else [])])
    for command in [*setup, *quiet]:
        if subprocess.run(command, cwd=folder, env={**os.environ, "DVC_NO_ANALYTICS": "1"}).returncode:
            raise OSError(f"`{' '.join(command)}` failed in {folder}")
    for name, template in (_FILES | ({"params.yaml": "papers.yaml"} if papers else {})).items():
        (folder / name).write_bytes((_TEMPLATES / template).read_bytes())
    params = (folder / "params.yaml").read_text("utf-8")
    (folder / "params.yaml").write_text(re.sub(r"(?m)^run: .*", "run: [quick]", params), "utf-8")
    say(f"Made a project in {folder}. In it, run `dvc repro`, and then `mlflow ui`.")
