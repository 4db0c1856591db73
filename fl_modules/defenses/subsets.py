"""Filters that search for the best n − f rows. They are exact, and so refuse what would take too long."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from math import comb

import torch
from torch import Tensor

from ..context import Context
from ..geometry import squared_distances
from .base import Filter, require
from .registry import DEFENSES

_MOST_REMOVALS = 16
_MOST_VALUES = 10**8


@DEFENSES.register("mda")
@dataclass
class MinimumDiameter(Filter):
    """Keeps the n − f rows of least diameter (El Mhamdi et al., ICML 2018), for f up to 16.

    One of the farthest pair has to go, so it searches 2^f subsets instead of all. Of those that tie,
    it takes the one whose removed rows lie farthest from the rest.
    """

    fixed_count = True

    def select(self, rows: Tensor, context: Context) -> Tensor:
        n, f = len(rows), context.f
        require(f < n and f <= _MOST_REMOVALS, "mda", f"f < n and f ≤ {_MOST_REMOVALS}", rows, context)
        distances = squared_distances(rows).cpu()
        ends = torch.triu_indices(n, n, 1)
        lengths, order = distances[*ends].sort(descending=True, stable=True)
        # Removing f rows takes away fewer than f × n pairs.
        pairs, diameters = ends.T[order[: f * n + 1]].tolist(), [*lengths[: f * n + 1].tolist(), 0]
        remoteness = distances.sum(1).tolist()

        def removals(gone: frozenset[int], at: int) -> Iterator[tuple[float, float, list[int]]]:
            while at < len(pairs) and not gone.isdisjoint(pairs[at]):
                at += 1
            if len(gone) == f:
                yield diameters[at], -sum(remoteness[row] for row in gone), sorted(-row for row in gone)
            else:
                for row in pairs[at]:
                    yield from removals(gone | {row}, at)

        gone = min(removals(frozenset(), 0))[2]
        return torch.tensor([row for row in range(n) if -row not in gone], device=rows.device)


@DEFENSES.register("smea")
@dataclass
class SmallestMaximumEigenvalue(Filter):
    """Keeps the n − f rows whose covariance has the least top eigenvalue (Allouah et al., ICML 2023).

    The eigenvalues are exact, where ByzFL takes one step of power iteration.
    """

    fixed_count = True

    def select(self, rows: Tensor, context: Context) -> Tensor:
        n, kept = len(rows), len(rows) - context.f
        feasible = kept > 0 and comb(n, kept) * kept**2 <= _MOST_VALUES
        require(feasible, "smea", "f < n, and few enough subsets of n − f rows to try all", rows, context)
        distances = squared_distances(rows).cpu()
        subsets = torch.tensor(list(combinations(range(n), kept)))
        spreads = []
        for chunk in subsets.split(1 + 2**20 // kept**2):
            own = distances[chunk[:, :, None], chunk[:, None, :]]
            own = own - own.mean(1, keepdim=True)
            spreads.append(torch.linalg.eigvalsh(own.mean(2, keepdim=True) - own)[:, -1])
        return subsets[torch.cat(spreads).argmin()].to(rows.device)
