"""Loads what `file.py:Name` or `package.module:Name` points at."""

import sys
import traceback
from functools import cache
from hashlib import sha256
from importlib import import_module, invalidate_caches
from itertools import dropwhile
from pathlib import Path
from site import getsitepackages
from sysconfig import get_path
from types import ModuleType
from typing import Any

from .errors import InputError, unknown

_folder: Path | None = None
_loaded: set[str] = set()
_searched: set[str] = set()
_INSTALLED = (get_path("stdlib"), get_path("purelib"), *getsitepackages(), str(Path(__file__).parent))


def use_folder(folder: Path | None) -> None:
    """Makes references start from a copy of the user's files, or with None from the current folder again."""
    global _folder
    if folder != _folder:
        forget()
    _folder = folder


def forget() -> None:
    """Unloads the user's modules, so that the next reference sees any edit to them."""
    for name in _loaded:
        sys.modules.pop(name, None)
    for folder in _searched & set(sys.path):
        sys.path.remove(folder)
    for memory in (_loaded, _searched):
        memory.clear()
    _execute.cache_clear()
    invalidate_caches()


def is_reference(name: str) -> bool:
    return ":" in name


def exists(reference: str) -> bool:
    where = reference.rpartition(":")[0]
    top = root() / where.split(".")[0]
    return (root() / where).is_file() or top.is_dir() or top.with_suffix(".py").is_file()


def load(reference: str) -> Any:
    module, name = _module(reference)
    if not hasattr(module, name):
        raise InputError(f"{reference}: {unknown('name', name, (n for n in vars(module) if n[0] != '_'))}")
    return getattr(module, name)


def locate(reference: str) -> tuple[Path, str]:
    """The file, and the name in it."""
    module, name = _module(reference)
    return Path(str(module.__file__)), name


def describe_error(error: BaseException) -> str:
    """The error, under the lines of the user's own files that led to it or, with none, the last lines."""
    frames = traceback.extract_tb(error.__traceback__)
    inside = dropwhile(lambda frame: not frame.filename.startswith(_INSTALLED), frames)  # past whoever called us
    theirs = [frame for frame in inside if is_users(frame.filename)]
    shown = [] if isinstance(error, SyntaxError | ImportError) and not theirs else theirs or frames
    lines = [*traceback.format_list(shown[-4:]), *traceback.format_exception_only(error)]
    return "".join(lines).rstrip()


def is_users(file: str) -> bool:
    """Whether a source file is neither ours nor an installed library's."""
    return Path(file).is_absolute() and not file.startswith(_INSTALLED)


def root() -> Path:
    return _folder or Path.cwd()


def _module(reference: str) -> tuple[ModuleType, str]:
    where, _, name = reference.rpartition(":")
    file = (root() / where).resolve() if where.endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"{reference}: {file} does not exist")
    for folder in map(str, [root(), *([file.parent] if file else [])]):
        if folder not in sys.path:
            sys.path.append(folder)  # last, so that a user's `random.py` hides nothing
            _searched.add(folder)
    # Bytecode is judged fresh by size and whole seconds, and so could miss a quick edit.
    writing, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    before = set(sys.modules)
    try:
        return _execute(file, file.read_bytes()) if file else import_module(where), name
    except Exception as error:
        raise InputError(f"{reference} could not be loaded:\n{describe_error(error)}") from error
    finally:
        sys.dont_write_bytecode = writing
        files = {new: getattr(sys.modules[new], "__file__", None) for new in sys.modules.keys() - before}
        _loaded.update(new for new, source in files.items() if source and is_users(str(source)))


@cache
def _execute(file: Path, source: bytes) -> ModuleType:
    """Cached by the contents, so that a notebook sees an edit."""
    module = ModuleType(f"_byzlab_{sha256(bytes(file) + source).hexdigest()[:12]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    exec(compile(source, file, "exec"), vars(module))
    return module
