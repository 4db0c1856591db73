"""Workers on a Dask cluster. Results come back over the network, so they need not see the store."""

import threading
from typing import Any

from fl_modules.errors import InputError

from .task import Action, Task, WorkerLostError, perform

try:
    from distributed import Client, KilledWorker
except ImportError:
    raise InputError("executor: dask needs the extra of that name: pip install '.[dask]'") from None

_alone = threading.Lock()


class ClusterWorker:
    """One stack at a time on whichever Dask worker is free. Dask itself resends it if that one dies."""

    def __init__(self, client: Client, device: str) -> None:
        self.client, self.device = client, device

    def call(self, action: Action, task: Task) -> Any:
        try:
            return self.client.submit(_perform_alone, action, task, self.device, pure=False).result()
        except KilledWorker as error:
            raise WorkerLostError("a worker on the cluster was killed") from error

    def close(self) -> None:
        self.client.close()


def cluster_workers(address: str, kind: str) -> list[ClusterWorker]:
    """As many as the cluster has, once it has one. With GPUs, each process must see just its own."""
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"scheduler: no Dask scheduler answers at {address}") from error
    client.wait_for_workers(1)
    return [ClusterWorker(client, "cpu" if kind == "cpu" else "cuda:0") for _ in client.nthreads()]


def _perform_alone(action: Action, task: Task, device: str) -> Any:
    with _alone:  # a process has one dataset and one random generator, however many threads Dask gave it
        return perform(action, task, device)
