"""Attacks aimed at one rule, with full knowledge of the honest uploads."""

from dataclasses import dataclass
from math import inf

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from ..geometry import krum_scores, mean, norms, squared_distances
from .base import Attack, View
from .registry import ATTACKS

_SMALLEST = 1e-5


@ATTACKS.register("fang_krum")
@dataclass
class FangKrum(Attack):
    """Steps from the global model against the sign of the honest change, halving the step until Krum would pick it.

    Fang et al., USENIX Security 2020. It starts from their bound, gives up at 1e-5, and assumes
    Krum with squared distances and the true f. ε scales the step that it finds.
    """

    epsilon: float = 1.0

    def craft(self, view: View) -> Tensor:
        honest, f = view.change_in(view.honest), view.attackers
        h, against = len(honest), -mean(honest).sign()
        distances, lengths = squared_distances(honest), norms(honest)
        nearest = krum_scores(distances.sqrt(), 0).min() / max(1, h - f - 1)
        step = float(nearest + lengths.max()) / honest.shape[1] ** 0.5
        along, everyone = (honest @ against).double(), F.pad(distances, (0, f, 0, f))
        while _SMALLEST < step < inf:
            everyone[h:, :h] = lengths.square() - 2 * step * along + step**2 * against.abs().sum()
            everyone[:h, h:] = everyone[h:, :h].T
            if krum_scores(everyone, f).argmin() >= h:
                break
            step /= 2
        return view.upload_of(self.epsilon * step * against)


@ATTACKS.register("fang_trimmed_mean")
@dataclass
class FangTrimmedMean(Attack):
    """Draws each coordinate just beyond the honest extreme that lies against the honest mean's change to the model.

    Fang et al., USENIX Security 2020. Values lie within a factor of 1 + ε of that extreme: their b is 2.
    """

    epsilon: NonNegativeFloat = 1.0

    def craft(self, view: View) -> Tensor:
        rising, factor = mean(view.change_in(view.honest)) > 0, 1 + self.epsilon
        edge = torch.where(rising, view.honest.amin(0), view.honest.amax(0))
        beyond = torch.where(rising == (edge > 0), edge / factor, edge * factor)
        return torch.lerp(edge, beyond, view.draw("fang", torch.rand))
