"""The entry point inside a worker. Whoever only sends it tasks is spared the import of Lightning."""

import gc
from typing import Any

from .task import Action, Failure, Task, caught


def perform(action: Action, task: Task, device: str) -> Any:
    from . import worker
    from .isolated.alone import train_alone

    outcome = caught(train_alone if task.supply else getattr(worker, action), task, device)
    if isinstance(outcome, Failure) and outcome.out_of_memory:
        gc.collect()  # an error in a cycle keeps its frames, and so their tensors, from the retry
    return outcome
