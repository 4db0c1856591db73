"""Eq. 17 of the AG paper: the variance of the honest participants' uploads, and of their running means."""

from math import nan
from statistics import harmonic_mean

from torch import Tensor

from ..geometry import mean
from ..means import RunningMeans
from ..settings import Federated
from .base import Metrics, Run, average
from .callbacks import UploadsCallback

# Fixed, since a result must not depend on the machine's memory. It is 1 GiB of float32.
_MOST_AUTO_VALUES = 1 << 28


def records_variance(config: Federated, parameters: int) -> bool:
    """It takes a table with a model's worth of values for each client, which `auto` does not let grow large."""
    if config.variance == "auto":
        return config.clients * parameters <= _MOST_AUTO_VALUES
    return config.variance == "on"


class HonestMeans(RunningMeans):
    """The table. It is a part of the run that records the variance, and so is in its checkpoints."""


class Variance(UploadsCallback):
    """Measures each run that has `HonestMeans`, whichever defense is in use."""

    def on_honest_uploads(self, run: Run, uploads: Tensor, clients: list[int]) -> Metrics:
        table = next((part for part in run.parts() if isinstance(part, HonestMeans)), None)
        if table is None:
            return {}
        means = table.add(uploads, clients)
        enough = len(clients) > 1
        return {
            "variance_one_round": _variance(uploads) if enough else nan,
            "variance_multi_round": _variance(means) if enough else nan,
            # The harmonic mean, because a / t is averaged over clients with different t.
            "rounds_attended": float(harmonic_mean(table.attended(clients))) if enough else nan,
        }


def mean_variances(series: dict[str, list[float | None]]) -> Metrics:
    """Over all rounds. They are None in a run that did not record them."""
    return {name: average(series.get(name, [])) for name in ("variance_one_round", "variance_multi_round")}


def _variance(rows: Tensor) -> Tensor:
    return (rows - mean(rows)).square_().sum().double() / len(rows)
