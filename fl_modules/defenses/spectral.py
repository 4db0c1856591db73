"""Rules that look for attackers along the direction of greatest spread."""

from dataclasses import dataclass
from math import inf
from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from ..context import Context
from ..geometry import by_size, combine, lowest, principal_spread, squared_distances
from .base import Filter, Reducer, require
from .registry import DEFENSES

_MOST_PASSES = 10_000


@DEFENSES.register("caf")
@dataclass
class CovarianceAgnosticFilter(Reducer):
    """Lowers weights along the top eigenvector until n − 2f are left, and returns the least spread mean seen.

    Allouah et al., ICML 2025. Eigenvectors are exact, and each pass brings the farthest row that
    still has weight to zero; ByzFL measures against the farthest `among` all. With f = 0 it is the mean.
    Sizes play no part in the passes, and multiply the weights of the mean that it returns.
    """

    among: Literal["weighted", "all"] = "weighted"

    def reduce(self, rows: Tensor, context: Context) -> Tensor:
        n, f = len(rows), context.f
        require(2 * f < n, "caf", "f < n/2", rows, context)
        distances = squared_distances(rows).cpu()
        weights = torch.ones(n, dtype=torch.float64)
        best, least = weights / n, inf
        for _ in range(_MOST_PASSES):
            if weights.sum() <= n - 2 * f:
                break
            left = weights.nonzero()[:, 0] if self.among == "weighted" else torch.arange(n)
            spread, offsets = principal_spread(distances[left][:, left], weights[left] / weights.sum())
            if spread < least:
                best, least = weights / weights.sum(), float(spread)
            if not offsets.max() > 0:
                break
            factors = 1 - offsets / offsets.max()
            weights[left] *= factors * (factors > 1e-9)  # copies of the farthest row go with it
        return combine(by_size(best.to(rows.device), context.sizes), rows)


@DEFENSES.register("dnc")
@dataclass
class DivideAndConquer(Filter):
    """Drops the `fraction` × f rows farthest along the top singular vector of a sample of the coordinates.

    Shejwalkar and Houmansadr, NDSS 2021. A row must pass each of the `iterations`.
    """

    coordinates: PositiveInt = 10_000
    iterations: PositiveInt = 1
    fraction: PositiveFloat = 1.0

    def __post_init__(self) -> None:
        self.fixed_count = self.iterations == 1

    def select(self, rows: Tensor, context: Context) -> Tensor:
        n, dropped = len(rows), int(self.fraction * context.f)
        require(dropped < n, "dnc", "fraction × f < n", rows, context)
        passes, generator = torch.zeros(n), context.generator("dnc")
        for _ in range(self.iterations):
            sample = torch.randperm(rows.shape[1], generator=generator)[: self.coordinates].sort().values
            distances = squared_distances(rows[:, sample]).cpu()
            passes[lowest(principal_spread(distances, distances.new_full((n,), 1 / n))[1], n - dropped)] += 1
        return (passes == self.iterations).nonzero()[:, 0].to(rows.device)
