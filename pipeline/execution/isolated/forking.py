"""Calls a function in a process of its own, so that nothing it does outlives the call."""

import gc
import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fl_modules.files import write_atomically

from ..processes import exit_with
from ..task import WorkerLostError


def can_fork(device: str) -> bool:
    """CUDA does not survive a fork, and nor do the system's libraries on macOS."""
    return device == "cpu" and sys.platform == "linux"


def call_apart(function: Callable[[], Any], device: str) -> Any:
    """A fork starts with all that this process has imported and loaded. A new interpreter takes seconds."""
    with TemporaryDirectory(prefix="byzlab-") as folder:
        question, answer = Path(folder, "question"), Path(folder, "answer")
        if can_fork(device):
            _in_fork(function, answer)
        else:
            question.write_bytes(pickle.dumps((function, answer, os.getpid())))
            environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
            subprocess.run([sys.executable, "-P", "-m", __name__, question], env=environment)
        if not answer.exists():
            raise WorkerLostError(f"a run's process on {device} was killed, or the user's code ended it")
        return pickle.loads(answer.read_bytes())


def _in_fork(function: Callable[[], Any], answer: Path) -> None:
    parent = os.getpid()
    _flush()
    if child := os.fork():
        os.waitpid(child, 0)
    else:
        gc.freeze()  # or the collector would touch, and so copy, every page that is shared
        _answer(function, answer, parent)


def _answer(function: Callable[[], Any], answer: Path, parent: int) -> None:
    """It never returns, since a fork must not go on with its parent's work."""
    try:
        exit_with(parent, lambda: os._exit(1))
        write_atomically(answer, pickle.dumps(function()))
    except Exception:
        traceback.print_exc()
    finally:
        try:
            _flush()
        finally:
            os._exit(0)


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()


if __name__ == "__main__":
    _answer(*pickle.loads(Path(sys.argv[1]).read_bytes()))
