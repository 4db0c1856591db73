"""Which devices get a worker."""

import platform
import re
from pathlib import Path

import psutil
import torch
from loky import cpu_count

from fl_modules.errors import InputError

from .config import Params

_WORKER_BYTES = 3 << 29  # torch, and CIFAR-10 in float32


def device_kind(params: Params) -> str:
    if params.executor == "dask":  # this machine need not have what the cluster has
        if params.devices not in ("cpu", "cuda"):
            raise InputError("devices: with `executor: dask`, say whether the workers use cpu or cuda")
        return params.devices
    return worker_devices(params)[0].split(":")[0]


def worker_devices(params: Params) -> list[str]:
    """One for each visible GPU or, with none, for each core that this process may use."""
    wanted = params.devices
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    cores = ["cpu"] * max(1, min(cpu_count(), psutil.virtual_memory().total // _WORKER_BYTES))
    if wanted in ("auto", "cpu", "cuda"):
        devices = {"auto": gpus or cores, "cpu": cores, "cuda": gpus or ["cuda:0"]}[wanted]
    elif type(wanted) is int and 0 < wanted <= 1024:
        devices = [f"cuda:{index}" if gpus else "cpu" for index in range(wanted)]
    elif isinstance(wanted, list) and wanted:
        devices = [f"cuda:{device}" if type(device) is int else str(device) for device in wanted]
    else:
        raise InputError(f"devices: {wanted!r} is not auto, cpu, cuda, a number of workers or a list of devices")
    for device in devices:
        if device != "cpu" and device not in gpus:
            problem = "is not visible" if re.fullmatch(r"cuda:\d+", device) else "is not like cpu or cuda:0"
            raise InputError(f"devices: {device} {problem}; the visible GPUs are {gpus}")
    if len({device == "cpu" for device in devices}) > 1:
        raise InputError("devices: CPUs and GPUs round differently, so a study uses only one kind")
    return devices


def numerics(kind: str) -> str:
    """What decides how a run rounds, as far as its key is concerned."""
    return f"{kind}, torch {'.'.join(torch.__version__.split('.')[:2])}"


def device_name(device: str) -> str:
    if device != "cpu":
        return torch.cuda.get_device_name(device)
    facts = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", facts.read_text()) if facts.exists() else None
    return f"{model[1] if model else platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"
