"""Attacks built from the mean and spread of the honest uploads."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from ..geometry import mean
from .base import ATTACKS, Attack, View


def deviation(rows: Tensor, ddof: int = 0) -> Tensor:
    """Each coordinate's standard deviation, which is zero for a single row."""
    # Several times faster than `Tensor.std` along this axis on a CPU.
    squares = (rows - mean(rows).unsqueeze(-2)).square_().sum(-2)
    return (squares / max(1, rows.shape[-2] - ddof)).sqrt()


@ATTACKS.register("lie")
@dataclass
class LittleIsEnough(Attack):
    """The honest mean plus ε standard deviations in each coordinate (Baruch et al., NeurIPS 2019)."""

    epsilon: float = 1.5
    ddof: Literal[0, 1] = 0
    batched = True

    def craft(self, view: View) -> Tensor:
        return mean(view.honest) + self.epsilon * deviation(view.honest, self.ddof)


@ATTACKS.register("fe")
@dataclass
class FallOfEmpires(Attack):
    """−ε times the honest mean (Xie et al., UAI 2019)."""

    epsilon: float = 1.0
    batched = True

    def craft(self, view: View) -> Tensor:
        return -self.epsilon * mean(view.honest)
