"""Eq. 17 of the AG paper: the variance of the honest participants' uploads, and of their running means."""

from math import nan
from statistics import harmonic_mean

from torch import Tensor

from ..algorithms.base import Metrics, Run
from ..algorithms.honest_means import HonestMeans
from ..geometry import mean
from .callbacks import UploadsCallback


class Variance(UploadsCallback):
    """Measures each run that has `HonestMeans`, whichever defense is in use."""

    def on_honest_uploads(self, run: Run, uploads: Tensor, clients: list[int]) -> Metrics:
        table = table_of(run)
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


def table_of(run: Run) -> HonestMeans | None:
    return next((part for part in run.parts() if isinstance(part, HonestMeans)), None)


def _variance(rows: Tensor) -> Tensor:
    return (rows - mean(rows)).square_().sum().double() / len(rows)
