"""Checkpoints of a run with the user's code, whose memory may be any object and may lie anywhere."""

import hashlib
import io
import pickle
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
from lightning import Callback

from fl_modules import plugins
from fl_modules.algorithms.base import Run
from fl_modules.files import write_atomically
from fl_modules.loop.callbacks import Checkpoints

from ...project.folder import say
from .watching import Watch

_say_once = cache(say)


class PickledCheckpoints(Checkpoints):
    """They hold the run's components and callbacks whole. A run that they could not restore starts over."""

    def __init__(
        self, watch: Watch, callbacks: list[Callback], files: Sequence[Path], device: str, seconds: float
    ) -> None:
        super().__init__(files, device, seconds)
        self.watch, self.callbacks = watch, callbacks
        self.at_start: dict[str, bytes | None] = {}

    def resume(self, run: Run, file: Path) -> None:
        self.at_start = _memory_of_modules()
        try:
            stream = io.BytesIO(file.read_bytes())
            used = pickle.load(stream)
            if self.watch.present.afresh().differing(used):
                return
            state, parts, memories = pickle.load(stream)
        except Exception:  # missing or damaged; unpickling can raise anything
            return
        self.watch.present.states |= {(kind, name): own for kind in used for name, own in used[kind].items()}
        run.state = state
        for part, saved in zip(run.parts(), parts, strict=True):
            vars(part).update(vars(saved))
        for callback, memory in zip(self.callbacks, memories, strict=True):
            vars(callback).update(memory)

    def save(self, run: Run, file: Path) -> None:
        now = _memory_of_modules()
        if changed := [name for name, memory in now.items() if not memory or memory != self.at_start.get(name)]:
            _say_once(f"A run keeps memory in {changed[0]}, which no checkpoint holds. If stopped, it starts over.")
            return
        try:
            saved = cloudpickle.dumps((run.state, run.parts(), list(map(_attributes, self.callbacks))))
        except Exception as error:
            _say_once(f"A run's memory cannot be saved ({error}). If stopped, it starts over.")
            return
        write_atomically(file, pickle.dumps(self.watch.used()) + saved)


def _attributes(callback: Callback) -> dict[str, Any]:
    """Without the methods for logging that Lightning lends it."""
    return {name: value for name, value in vars(callback).items() if name not in ("log", "log_dict")}


def _memory_of_modules() -> dict[str, bytes | None]:
    """A digest of each variable outside the run's components, or None for one that cannot be pickled."""
    names = set(plugins.module_names)
    memory: dict[str, bytes | None] = {}
    for module in filter(None, map(sys.modules.get, sorted(names))):
        place = f"{vars(module).get('__file__') or module.__name__}:"
        memory |= {name: _digest(value) for name, value in _variables(module, place, names, set())}
    return memory


def _variables(owner: Any, prefix: str, modules: set[str], seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Globals, class attributes, and what functions carry with them."""
    for name, value in list(vars(owner).items()):
        value = value.__func__ if isinstance(value, staticmethod | classmethod) else value
        if name.startswith("__") and not isinstance(value, FunctionType):
            continue
        if isinstance(value, type | FunctionType):
            if value.__module__ in modules and id(value) not in seen:
                seen.add(id(value))
                yield from _variables(value, f"{prefix}{name}.", modules, seen)
            if isinstance(value, FunctionType) and value.__module__ in modules:
                yield prefix + name, (value.__defaults__, value.__kwdefaults__, value.__closure__)
        elif not (isinstance(value, ModuleType) or hasattr(type(value), "__get__") or name == "_abc_impl"):
            yield prefix + name, value


def _digest(value: Any) -> bytes | None:
    try:
        return hashlib.sha256(cloudpickle.dumps(value)).digest()
    except Exception:
        return None
