"""Mixers that average each row with others."""

from dataclasses import dataclass
from math import ceil

import torch
from pydantic import PositiveInt
from torch import Tensor

from ..context import Context
from ..geometry import by_size, lowest, squared_distances
from .base import Average, Mixer, Mixing, require
from .registry import DEFENSES


@DEFENSES.register("nnm")
@dataclass
class NearestNeighbourMixing(Mixer):
    """Replaces each row by the mean of its n − f nearest, itself included (Allouah et al., AISTATS 2023).

    That mean is by size, and each row keeps its client's size.
    """

    batched = True

    def mix(self, rows: Tensor, context: Context) -> Mixing:
        count = rows.shape[-2] - context.f
        require(count > 0, "nnm", "f < n", rows, context)
        if not context.f:  # everyone is a neighbour
            shares = rows.new_full((*rows.shape[:-1], count), 1 / count, dtype=torch.float64)
        else:
            distances = squared_distances(rows)
            shares = torch.zeros_like(distances).scatter_(-1, lowest(distances, count), 1 / count)
        return Average(by_size(shares, context.sizes))


@DEFENSES.register("bucketing")
@dataclass
class Bucketing(Mixer):
    """Averages random buckets of `size` rows, the last perhaps fewer (Karimireddy et al., ICLR 2022).

    f stays the same, as each attacker can spoil one bucket. Buckets have no client ids. A bucket is averaged
    by its clients' sizes, and then has their mean size.
    """

    size: PositiveInt = 2
    shuffles = True

    def mix(self, rows: Tensor, context: Context) -> Mixing:
        buckets = torch.randperm(len(rows), generator=context.generator("bucketing")) // self.size
        members = (buckets == buckets.unique()[:, None]).to(rows)
        return Average(by_size(members / members.sum(1, keepdim=True), context.sizes), keeps_ids=False)

    def guaranteed(self, n: int, f: int) -> bool:
        return 2 * f < ceil(n / self.size)
