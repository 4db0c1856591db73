"""Krum and MultiKrum (Blanchard et al., NeurIPS 2017), scored as in the AG paper."""

from dataclasses import dataclass

from torch import Tensor

from ..context import Context
from ..geometry import lowest, squared_distances
from .base import Filter, require
from .registry import DEFENSES


def krum_scores(distances: Tensor, f: int) -> Tensor:
    """Each row's summed distance to its n − f − 2 nearest others, and to at least one."""
    neighbours = max(1, len(distances) - f - 2)
    return distances.sort(1).values[:, 1 : neighbours + 1].sum(1)


@DEFENSES.register("krum")
@dataclass
class Krum(Filter):
    """Keeps the row with the lowest score. `squared` sums squared distances, as Blanchard et al. do."""

    squared: bool = False

    def scores(self, rows: Tensor, context: Context) -> Tensor:
        distances = squared_distances(rows)
        return krum_scores(distances if self.squared else distances.sqrt(), context.f)

    def select(self, rows: Tensor, context: Context) -> Tensor:
        return lowest(self.scores(rows, context), 1)

    def guaranteed(self, n: int, f: int) -> bool:
        return n >= 2 * f + 3


@DEFENSES.register("multikrum")
@dataclass
class MultiKrum(Krum):
    """Keeps the n − f rows with the lowest Krum scores."""

    def select(self, rows: Tensor, context: Context) -> Tensor:
        require(context.f < len(rows), "multikrum", "f < n", rows, context)
        return lowest(self.scores(rows, context), len(rows) - context.f)
