"""Rules that need one trusted update: the server's own, or in personalization the receiver's."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..context import Context
from ..geometry import directions, lowest, norms, offsets
from .base import Filter, Mixer, Mixing, require, weighted
from .registry import DEFENSES


@DEFENSES.register("fltrust")
@dataclass
class FlTrust(Mixer):
    """Weighs rows by their positive cosine with the trusted update, at its length (Cao et al., NDSS 2021).

    The cosines are multiplied by the clients' sizes. If no cosine is positive, the round is skipped.
    """

    averages = False

    def mix(self, rows: Tensor, context: Context) -> Mixing:
        trusted, lengths = context.trusted("fltrust"), norms(rows)
        trust = ((rows @ directions(trusted)) / lengths).nan_to_num(0)
        return weighted(trust, context.sizes, norms(trusted) / lengths)

    def guaranteed(self, n: int, f: int) -> bool:
        return True


@DEFENSES.register("monna")
@dataclass
class NearestToTrusted(Filter):
    """Keeps the n − f rows nearest the trusted update (Farhadkhani et al., ICML 2023).

    ByzFL trusts the first row, which here may be an attacker's.
    """

    fixed_count = True

    def select(self, rows: Tensor, context: Context) -> Tensor:
        trusted = context.trusted("monna")
        require(context.f < len(rows), "monna", "f < n", rows, context)
        distances = torch.cat([norms(block) for block in offsets(rows, trusted)])
        return lowest(distances, len(rows) - context.f)
