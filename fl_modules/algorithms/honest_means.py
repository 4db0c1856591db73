"""What a federated run keeps so that the variance of eq. 17 of the AG paper can be measured."""

from ..means import RunningMeans
from ..settings import FederatedSettings
from .base import Metrics, average

# Fixed, since a result must not depend on the machine's memory. It is 1 GiB of float32.
_MOST_AUTO_VALUES = 1 << 28


def records_variance(config: FederatedSettings, parameters: int) -> bool:
    """It takes a table with a model's worth of values for each client, which `auto` does not let grow large."""
    if config.variance == "auto":
        return config.clients * parameters <= _MOST_AUTO_VALUES
    return config.variance == "on"


class HonestMeans(RunningMeans):
    """The table. It is a part of the run that records the variance, and so is in its checkpoints."""


def mean_variances(series: dict[str, list[float | None]]) -> Metrics:
    """Over all rounds. They are None in a run that did not record them."""
    return {name: average(series.get(name, [])) for name in ("variance_one_round", "variance_multi_round")}
