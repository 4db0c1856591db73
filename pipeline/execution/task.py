"""What is sent to a worker, and the small interface that every kind of worker has."""

import gc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

Action = Literal["stack_limit", "train_stack"]
SHARED_IN_A_STACK = ("algorithm", "dataset", "model", "precision", "engine")


@dataclass(frozen=True)
class Supply:
    """The user's files, by their paths in the project."""

    root: Path
    import_path: Sequence[str]
    exact: Mapping[str, bytes]
    """A folder that does not hold just these contents will not do."""
    spare: Mapping[str, bytes] | None
    """The project's other modules, once a worker has had to make a copy."""


@dataclass(frozen=True)
class Task:
    """Runs that share an algorithm, a dataset, a model, a precision and an engine."""

    settings: list[dict[str, Any]]
    data_folder: Path
    bases: list[dict[str, str]]
    """For each run, the digests of the data and code, and the numerics, that its key stands for."""
    checkpoints: Sequence[Path] = ()
    checkpoint_seconds: float = 50
    progress_file: Path | None = None
    supply: Supply | None = None
    """Given if it is a single run, which names the user's code."""


@dataclass(frozen=True)
class Failure:
    """An exception as text, since a user's own may not survive pickling."""

    message: str
    out_of_memory: bool = False


@dataclass(frozen=True)
class Attempt:
    """What comes back from a run with the user's code."""

    outcome: list[dict[str, Any]] | Failure
    used: dict[str, dict[str, str | None]]
    in_copy: bool


class WorkerLostError(Exception):
    """The worker's process died. The next call starts another."""


class Worker(Protocol):
    def call(self, action: Action, task: Task) -> Any:
        """Blocks until the function of that name in `byzlab.worker` has returned, or gives a `Failure`."""

    def close(self) -> None:
        """Stops at once, whatever is running."""


def perform(action: Action, task: Task, device: str) -> Any:
    """The entry point inside a worker."""
    from . import worker
    from .isolated import alone as isolation

    outcome = caught(isolation.train_alone if task.supply else getattr(worker, action), task, device)
    if isinstance(outcome, Failure) and outcome.out_of_memory:
        gc.collect()  # an error in a cycle keeps its frames, and so their tensors, from the retry
    return outcome


def caught(work: Callable[[Task, str], Any], task: Task, device: str) -> Any:
    """What the work returns, or a `Failure`."""
    import torch

    from fl_modules.errors import InputError
    from fl_modules.plugins import describe_error

    try:
        return work(task, device)
    except WorkerLostError:
        raise
    except InputError as error:
        return Failure(str(error))
    except Exception as error:
        return Failure(describe_error(error), isinstance(error, torch.OutOfMemoryError | MemoryError))
