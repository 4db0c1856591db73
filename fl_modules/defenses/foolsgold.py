"""FoolsGold: clients whose histories point the same way are taken for one attacker."""

from dataclasses import dataclass

import torch
from pydantic import PositiveFloat
from torch import Tensor

from ..context import Context
from ..geometry import directions, norms, squared_distances
from ..means import RunningMeans
from .base import Mixer, Mixing, weighted
from .registry import DEFENSES


@DEFENSES.register("foolsgold")
@dataclass
class FoolsGold(Mixer):
    """Lowers the weight of clients whose summed uploads resemble another's (Fung et al., RAID 2020).

    It compares whole vectors among this round's clients, multiplies its weights by their sizes, and scales
    those to sum to one. If all are equally alike, all keep their weight.
    """

    confidence: PositiveFloat = 1.0

    def __post_init__(self) -> None:
        self.means = RunningMeans()  # a mean points where the sum does

    def mix(self, rows: Tensor, context: Context) -> Mixing:
        means = self.means.including(rows, context.ids)
        context.defer(lambda: self.means.store(means, context.ids))
        present = (norms(means) > 0).double()
        # From distances, which stay exact for the nearly equal histories that matter here.
        cosines = ((1 - squared_distances(directions(means)) / 2) * present * present[:, None]).fill_diagonal_(0)
        likeness = cosines.amax(1)
        # Pardons a client for resembling one who is more suspect.
        pardoned = torch.where(likeness > likeness[:, None], cosines * likeness[:, None] / likeness, cosines)
        trust = (1 - pardoned.amax(1)).clamp(0, 1)
        trust = trust / trust.max() if trust.max() > 1e-9 else torch.ones_like(trust)
        return weighted((self.confidence * (trust.clamp(max=0.99).logit() + 0.5)).clamp(0, 1), context.sizes)

    def guaranteed(self, n: int, f: int) -> bool:
        return True  # it assumes nothing about the number of attackers
