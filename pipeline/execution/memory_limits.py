"""The limits on the memory of this machine's workers."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_PARENT_BYTES = 500e6  # of the process that feeds the workers, without the libraries that it shares with them
_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_UNUSED_DATA_BYTES = 200e6  # writable memory that a worker maps and never touches, such as threads' stacks


@dataclass(frozen=True)
class Limit:
    name: str
    size: float
    taken: float
    """The bytes that count against it besides what workers use."""
    shared: bool
    """Whether it is for all workers together, rather than for each."""

    @property
    def room(self) -> float:
        return self.size - self.taken


def memory_limits() -> list[Limit]:
    """What others use just now is not counted, so that a study is refused either always or never."""
    shared = [("this machine's memory", psutil.virtual_memory().total)]
    shared += [("the cgroup's limit", size) for size in _cgroup_limits()]
    return [*(Limit(name, size, _PARENT_BYTES, shared=True) for name, size in shared), *_process_limits()]


def _cgroup_limits() -> list[int]:
    """Of this process's group and those above it, under either version of cgroups."""
    files = []
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:
                files.append(_CGROUPS / folder / "memory.max")
            elif "memory" in controllers.split(","):
                files.append(_CGROUPS / "memory" / folder / "memory.limit_in_bytes")
    sizes = []
    for file in files:
        with suppress(OSError, ValueError):  # no such file, or `max`
            sizes.append(int(file.read_text()))
    return sizes


def _process_limits() -> list[Limit]:
    """These count what is mapped, used or not. Each worker inherits the whole of them."""
    if sys.platform != "linux":  # no other system enforces them
        return []
    import resource

    # Libraries and reserved ranges, which are gigabytes with CUDA's. A worker maps about what this process does.
    here = psutil.Process().memory_info()
    read_only = here.vms - here.data
    kinds = [
        ("`ulimit -v`", resource.RLIMIT_AS, _UNUSED_DATA_BYTES + read_only),
        ("`ulimit -d`", resource.RLIMIT_DATA, _UNUSED_DATA_BYTES),
    ]
    return [
        Limit(name, size, unused, shared=False)
        for name, kind, unused in kinds
        if (size := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY
    ]
