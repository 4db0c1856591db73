"""What is sent to a worker, and the small interface that every kind of worker has."""

import gc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

Action = Literal["stack_limit", "train_stack"]


@dataclass(frozen=True)
class Task:
    """Runs that share an algorithm, a dataset, a model, a precision and an engine."""

    settings: list[dict[str, Any]]
    data_folder: Path
    bases: list[dict[str, str]]
    """For each run, the digests of the data and code, and the numerics, that its key stands for."""
    sources: Mapping[str, bytes]
    """The user's files that the runs need, as they were when the runs were planned, by path in the project."""
    checkpoints: Sequence[Path] = ()
    checkpoint_seconds: float = 50
    progress_file: Path | None = None


@dataclass(frozen=True)
class Failure:
    """An exception as text, since a user's own may not survive pickling."""

    message: str
    out_of_memory: bool = False


class WorkerLostError(Exception):
    """The worker's process died. The next call starts another."""


class Worker(Protocol):
    def call(self, action: Action, task: Task) -> Any:
        """Blocks until the function of that name in `byzlab.worker` has returned, or gives a `Failure`."""

    def close(self) -> None:
        """Stops at once, whatever is running."""


def perform(action: Action, task: Task, device: str) -> Any:
    """The entry point inside a worker."""
    outcome = _attempt(action, task, device)
    if isinstance(outcome, Failure) and outcome.out_of_memory:
        gc.collect()  # an error in a cycle keeps its frames, and so their tensors, from the retry
    return outcome


def _attempt(action: Action, task: Task, device: str) -> Any:
    import torch

    from fl_modules.errors import InputError
    from fl_modules.plugins import describe_error

    from .. import worker

    try:
        worker.prepare(device, task)
        return getattr(worker, action)(task, device)
    except InputError as error:
        return Failure(str(error))
    except Exception as error:
        return Failure(describe_error(error), isinstance(error, torch.OutOfMemoryError | MemoryError))
