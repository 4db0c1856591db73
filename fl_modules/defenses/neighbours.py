"""Mixers that average each row with others."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..context import Context
from ..geometry import lowest, squared_distances
from .base import Average, Mixer, Mixing, require
from .registry import DEFENSES


@DEFENSES.register("nnm")
@dataclass
class NearestNeighbourMixing(Mixer):
    """Replaces each row by the mean of its n − f nearest, itself included (Allouah et al., AISTATS 2023)."""

    batched = True

    def mix(self, rows: Tensor, context: Context) -> Mixing:
        count = rows.shape[-2] - context.f
        require(count > 0, "nnm", "f < n", rows, context)
        distances = squared_distances(rows)
        return Average(torch.zeros_like(distances).scatter_(-1, lowest(distances, count), 1 / count))
