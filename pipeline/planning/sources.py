"""Sees that workers have the user's files as this process has them, on whichever machine they are."""

import os
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fl_modules import plugins

from ..execution.task import Attempt, Failure, Supply, Task, Worker
from ..records.store import Record
from .code_digests import is_ours, module_digest
from .usage import FOLDER, OUTPUTS, Present, content_digest, is_inside, name_of


class Sources:
    """It starts with the modules that planning loaded, and gains each file that a worker turns out to lack."""

    def __init__(self, root: Path) -> None:
        self.present = Present.here(root)
        self._exact: dict[str, bytes] = {}
        self._spare: dict[str, bytes] | None = None
        self._lock = threading.Lock()

    def add_loaded(self) -> None:
        """As they were read, so that a later edit does not reach the runs that were planned before it."""
        for file, source in plugins.sources.items():
            name = name_of(file, self.present.root)
            if ("modules", name) not in self.present.states:
                self.present.states["modules", name] = module_digest(source)
                if is_inside(name):
                    self._exact[name] = source

    def train(self, worker: Worker, task: Task) -> list[Record] | Failure:
        """The run's result, with what it `used`. It is tried again for as long as there is more to send."""
        while True:
            supply = self._supply()
            attempt = worker.call("train_stack", replace(task, supply=supply))
            if isinstance(attempt, Failure):
                return attempt
            with self._lock:
                self._add_what_differs(attempt)
                if self._supply().exact == supply.exact and (supply.spare is not None or not attempt.in_copy):
                    return self._checked(attempt)

    def _supply(self) -> Supply:
        return Supply(self.present.root, self.present.import_path, dict(self._exact), self._spare)

    def _add_what_differs(self, attempt: Attempt) -> None:
        if attempt.in_copy and self._spare is None:
            self._spare = {name_of(file, self.present.root): file.read_bytes() for file in _modules(self.present.root)}
        for kind, name in self.present.differing(attempt.used):
            state = self.present.state(kind, name)
            if kind == "imports" or state is None or not is_inside(name):
                continue
            if kind == "folders":
                for path in self.present.listing(name):
                    self._add("files", name_of(path, self.present.root))
            self._add("files" if kind == "folders" else kind, name)

    def _add(self, kind: str, name: str) -> None:
        """Unless it has changed here since it was first looked at."""
        state, path = self.present.state(kind, name), self.present.path(name)
        if state == FOLDER:
            self._exact[f"{name}/"] = b""
        elif path.is_file():
            content = path.read_bytes()
            if state == (module_digest(content) if kind == "modules" else content_digest(content)):
                self._exact[name] = content

    def _checked(self, attempt: Attempt) -> list[Record] | Failure:
        if isinstance(attempt.outcome, Failure):
            return attempt.outcome
        for kind, name in self.present.differing(attempt.used):
            theirs, ours = attempt.used[kind][name], self.present.state(kind, name)
            if kind == "imports":
                return Failure(f"{name} is {theirs or 'absent'} on the worker, and {ours or 'absent'} here")
            # Files may come and go while a study runs, but two versions of one must not meet in a table.
            if kind != "folders" and theirs and ours:
                return Failure(f"{name} changed while the study ran, or the worker has another; run the study again")
            if attempt.in_copy and ours and kind != "folders":
                return Failure(f"the worker lacks {name}, and only files in the project's folder are sent")
        return [{**result, "used": attempt.used} for result in attempt.outcome]


def _modules(root: Path) -> Iterator[Path]:
    """The project's Python files, without those of environments and of byzlab itself."""
    for folder, subfolders, names in os.walk(root):
        if "pyvenv.cfg" in names or "conda-meta" in subfolders or is_ours(Path(folder)):
            subfolders.clear()
            continue
        subfolders[:] = [name for name in subfolders if name[0] != "." and name not in OUTPUTS]
        yield from (file for name in names if name.endswith(".py") and (file := Path(folder, name)).is_file())
