"""SignGuard: a filter on lengths, and one on the shares of positive and negative coordinates."""

from dataclasses import dataclass
from math import ceil
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from ..context import Context
from ..geometry import norms
from .base import Mixer, Mixing, Select
from .clipping import clipping_factors
from .registry import DEFENSES


@DEFENSES.register("signguard")
@dataclass
class SignGuard(Mixer):
    """Keeps rows of ordinary length in the largest mean-shift cluster of sign shares, clipped to the median length.

    Xu et al., ICDCS 2022, in the plain form. Ordinary is `low` to `high` times the median. Signs are
    counted on a random `share` of the coordinates, and the bandwidth is scikit-learn's at quantile 0.5.
    """

    low: NonNegativeFloat = 0.1
    high: PositiveFloat = 3.0
    share: Annotated[float, Field(gt=0, le=1)] = 0.1

    def mix(self, rows: Tensor, context: Context) -> Mixing:
        lengths = norms(rows)
        middle = lengths.quantile(0.5)
        ordinary = (self.low * middle <= lengths) & (lengths <= self.high * middle)
        sample = torch.randperm(rows.shape[1], generator=context.generator("signguard"))
        signs = rows[:, sample[: ceil(self.share * len(sample))]].sign()
        shares = torch.stack([(signs == sign).double().mean(1) for sign in (1, 0, -1)], 1)
        kept = (ordinary & _largest_cluster(shares).to(rows.device)).nonzero()[:, 0]
        return Select(kept, clipping_factors(lengths[kept], middle))


def _largest_cluster(features: Tensor) -> Tensor:
    from sklearn.cluster import MeanShift, estimate_bandwidth

    points = features.cpu().numpy()
    bandwidth = max(estimate_bandwidth(points, quantile=0.5), 1e-6)
    labels = MeanShift(bandwidth=bandwidth).fit(points).labels_
    return torch.from_numpy(labels == np.bincount(labels).argmax())
