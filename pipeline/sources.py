"""The user's files in a worker, as they were when the study was planned."""

import atexit
import shutil
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

from fl_modules import plugins
from fl_modules.files import write_atomically

from .code import Code

_provided: dict[str, bytes] = {}


def provide(sources: Mapping[str, bytes]) -> None:
    """Another machine may lack the user's files, and here they may have been edited since the plan."""
    intact = all(Path(name).is_file() and Path(name).read_bytes() == text for name, text in sources.items())
    plugins.use_folder(None if intact else _copy(tuple(sources.items())))
    if any(_provided.get(name, text) != text for name, text in sources.items()):  # a cluster's workers live on
        plugins.forget()
    _provided.update(sources)


@cache
def _copy(sources: tuple[tuple[str, bytes], ...]) -> Path:
    folder = Path(mkdtemp(prefix="byzlab-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for name, text in sources:
        write_atomically(folder / name, text)
    return folder


def code_of(sources: Mapping[str, bytes]) -> Code:
    return _code(tuple(sources.items()), plugins.root())


@cache
def _code(sources: object, folder: Path) -> Code:
    """Read once for each version of the user's files."""
    return Code([folder])
