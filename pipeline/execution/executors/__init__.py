"""Where stacks are trained."""

from ...planning.devices import worker_devices
from ...project.params import Params
from ..task import Worker
from .local import LocalWorker


def make_workers(params: Params) -> list[Worker]:
    """A worker's process starts with its first call."""
    if params.executor == "dask":
        from .cluster import cluster_workers

        return list(cluster_workers(str(params.scheduler), params.devices))
    return [LocalWorker(device) for device in worker_devices(params)]
