"""Where stacks are trained."""

from ..config import Params
from ..devices import worker_devices
from .local import LocalWorker
from .task import Worker


def make_workers(params: Params) -> list[Worker]:
    """A worker's process starts with its first call."""
    if params.executor == "dask":
        from .cluster import cluster_workers

        return list(cluster_workers(str(params.scheduler), params.devices))
    return [LocalWorker(device) for device in worker_devices(params)]
