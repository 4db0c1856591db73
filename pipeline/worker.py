"""What a worker process does: it trains a stack of runs on one device."""

import json
import platform
import time
from functools import cache
from importlib.metadata import version
from typing import Any

import torch

from fl_modules.algorithms.base import Simulation
from fl_modules.algorithms.callbacks import Checkpoints, Progress
from fl_modules.algorithms.federated import Federated
from fl_modules.algorithms.fitting import fit
from fl_modules.algorithms.mean_estimation import MeanEstimation
from fl_modules.algorithms.personalized import Personalized
from fl_modules.algorithms.workbench import Workbench
from fl_modules.engine.memory import free_gpu_bytes, reuse_freed_memory
from fl_modules.errors import InputError
from fl_modules.settings import Learning, parse_settings

from .executors.task import Task

_CPU_STACK = {"federated": 6, "personalized": 4, "mean_estimation": 250}
_CPU_BYTES = 1 << 30
_GPU_SHARE = 0.4  # of free memory, for the runs' own state; the engine takes its share beside it
_benches: dict[str, Workbench] = {}


def stack_limit(task: Task, device: str) -> int:
    """How many runs like the task's may share a stack on this device."""
    configs = [parse_settings(written) for written in task.settings]
    first = configs[0]
    if not isinstance(first, Learning):
        return _CPU_STACK[first.algorithm]
    network = _bench(first, task, device).network
    # Every client's running mean, for the variance and for a defense with memory, and a round's uploads.
    vectors = max(c.clients * (2 + 3 * getattr(c, "participation", c.clients)) for c in configs)
    if network.on_cpu:  # small stacks finish, and so are stored, sooner
        most, room = _CPU_STACK[first.algorithm] if network.stacks else 1, float(_CPU_BYTES)
    else:
        most, room = 1000, _GPU_SHARE * free_gpu_bytes(network.device)
    return max(1, min(most, int(room / (4 * network.size * vectors))))


def train_stack(task: Task, device: str) -> list[dict[str, Any]]:
    """Each run's result, with its provenance."""
    configs = [parse_settings(written) for written in task.settings]
    simulation = _simulation(configs, task, device)
    callbacks = [Progress(task.progress_file)] if task.progress_file else []
    checkpoints = [Checkpoints(task.checkpoints, device, task.checkpoint_seconds)] if task.checkpoints else []
    started = time.perf_counter()
    results = fit(simulation, [*callbacks, *checkpoints])
    seconds = (time.perf_counter() - started) / len(configs)
    provenance = {**_machine(device), **simulation.numerics, "seconds": round(seconds, 4)}
    return [{**result, "provenance": provenance} for result in results]


def _simulation(configs: list[Any], task: Task, device: str) -> Simulation[Any]:
    if configs[0].algorithm == "mean_estimation":
        return MeanEstimation(configs)
    algorithm = Federated if configs[0].algorithm == "federated" else Personalized
    return algorithm(configs, _bench(configs[0], task, device))


def _bench(settings: Learning, task: Task, device: str) -> Workbench:
    """Keeps the last one, since stacks on the same data follow each other."""
    name = json.dumps([task.data_digest, settings.dataset.spec(), settings.model.spec(), settings.precision, device])
    if name not in _benches:
        _benches.clear()
        source = settings.dataset.build()
        if not source.digest(task.data_folder).startswith(task.data_digest):
            raise InputError(f"the files of {settings.dataset.label} are not those that the study was planned with")
        _benches[name] = Workbench(settings, source.load(task.data_folder), device)
    return _benches[name]


def prepare(device: str) -> None:
    # A worker to a core is faster than threads within a step, and its bits do not depend on the core count.
    torch.set_num_threads(1)
    reuse_freed_memory()
    if device != "cpu":
        torch.cuda.set_device(device)
        torch.backends.cudnn.allow_tf32 = False  # fp32 means fp32


@cache
def _machine(device: str) -> dict[str, str]:
    cpu = f"CPU ({platform.machine()}, {torch.backends.cpu.get_cpu_capability()})"
    versions = {package: version(package) for package in ("byzlab", "torch", "lightning", "numpy")}
    name = cpu if device == "cpu" else torch.cuda.get_device_name(device)
    return {"device": name, "python": platform.python_version(), **versions}
