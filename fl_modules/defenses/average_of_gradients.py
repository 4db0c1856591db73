"""Average of Gradients."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from ..context import Context
from ..means import RunningMeans
from .base import Mixer, Mixing
from .registry import DEFENSES


@DEFENSES.register("ag")
@dataclass
class AverageOfGradients(Mixer):
    """Lets any mixer decide from each client's mean upload, and applies that to this round's uploads.

    Chen et al., FL-AAAI-22. The mean is over the rounds that the client attended, rejected ones
    included (eq. 11). A `decay` makes it an exponential average. With `remembers: weights` it is over the
    weights that the uploads led to, and the mixer sees the step from the global model to that mean.
    """

    defense: Mixer
    decay: Annotated[float, Field(ge=0, lt=1)] | None = None
    remembers: Literal["updates", "weights"] = "updates"

    def __post_init__(self) -> None:
        self.means = RunningMeans(self.decay)
        for trait in ("knows_attackers", "robust", "averages", "shuffles", "fixed_count"):
            setattr(self, trait, getattr(self.defense, trait))

    def mix(self, rows: Tensor, context: Context) -> Mixing:
        of_weights = self.remembers == "weights"
        means = self.means.including(context.as_weights(rows) if of_weights else rows, context.ids)
        context.defer(lambda: self.means.store(means, context.ids))
        return self.defense.mix(context.as_updates(means) if of_weights else means, context)

    def guaranteed(self, n: int, f: int) -> bool:
        return self.defense.guaranteed(n, f)
