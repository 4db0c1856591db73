"""Rules that treat each coordinate on its own (Yin et al., ICML 2018)."""

from dataclasses import dataclass

from torch import Tensor

from ..context import Context
from ..geometry import mean, sort_columns
from .base import Reducer, require
from .registry import DEFENSES


def trimmed_mean(rows: Tensor, trim: int) -> Tensor:
    return mean(sort_columns(rows)[..., trim : rows.shape[-2] - trim, :])


def median(rows: Tensor) -> Tensor:
    return trimmed_mean(rows, (rows.shape[-2] - 1) // 2)


@DEFENSES.register("trimmed_mean")
@dataclass
class TrimmedMean(Reducer):
    """The mean of each coordinate without its f lowest and f highest values."""

    batched = True

    def reduce(self, rows: Tensor, context: Context) -> Tensor:
        require(2 * context.f < rows.shape[-2], "trimmed_mean", "f < n/2", rows, context)
        return trimmed_mean(rows, context.f)


@DEFENSES.register("median")
@dataclass
class Median(Reducer):
    """The median of each coordinate: for even n, the midpoint of the middle two."""

    batched = True

    def reduce(self, rows: Tensor, context: Context) -> Tensor:
        return median(rows)
