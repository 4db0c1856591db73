"""Attacks built from the mean and spread of the honest uploads."""

from abc import abstractmethod
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import torch
from pydantic import NonNegativeInt
from torch import Tensor

from ..geometry import directions, mean, principal_spread, squared_distances
from .base import Attack, View
from .registry import ATTACKS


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


@ATTACKS.register("lie_z")
@dataclass
class LittleIsEnoughByCount(Attack):
    """The honest mean minus ε × z deviations, with z from the round's n and f (Baruch et al., NeurIPS 2019).

    z leaves enough honest values beyond the attackers' for a majority: s = ⌊n/2 + 1⌋ − f of them, and at least one.
    """

    epsilon: float = 1.0
    batched = True

    def craft(self, view: View) -> Tensor:
        honest = view.honest.shape[-2]
        supporters = max(1, (honest + view.attackers) // 2 + 1 - view.attackers)
        z = NormalDist().inv_cdf(1 - supporters / honest) if supporters < honest else 0
        return mean(view.honest) - self.epsilon * z * deviation(view.honest)


@ATTACKS.register("mimic")
@dataclass
class Mimic(Attack):
    """Copies the honest upload farthest along their principal direction (Karimireddy et al., ICLR 2022).

    The direction is this round's, as clients come and go. `row` names one instead, as ByzFL does.
    ε scales the copy's offset from the honest mean.
    """

    epsilon: float = 1.0
    row: NonNegativeInt | None = None

    def craft(self, view: View) -> Tensor:
        honest, row = view.honest, self.row
        if row is None:
            distances = squared_distances(honest)
            row = int(principal_spread(distances, torch.full_like(distances[0], 1 / len(honest)))[1].argmax())
        return torch.lerp(mean(honest), honest[row % len(honest)], self.epsilon)


@dataclass
class _Bounded(Attack):
    """The honest mean, pushed along a `direction` by ε times as far as a bound on distances allows."""

    epsilon: float = 1.0
    direction: Literal["std", "unit", "sign"] = "std"

    def craft(self, view: View) -> Tensor:
        centre = mean(view.honest)
        against = deviation(view.honest) if self.direction == "std" else centre
        push = -directions(against.sign() if self.direction == "sign" else against)
        offsets = (centre - view.honest).double()
        reach = self.reach(squared_distances(view.honest), offsets.square().sum(1), offsets @ push.double())
        return centre + self.epsilon * reach.to(push) * push

    @abstractmethod
    def reach(self, distances: Tensor, squares: Tensor, along: Tensor) -> Tensor:
        """The largest γ. At γ, the squared distance to honest row i is squaresᵢ + 2γ alongᵢ + γ²."""


@ATTACKS.register("min_max")
class MinMax(_Bounded):
    """Goes as far from the honest mean as keeps it within the honest uploads' diameter of each of them.

    Shejwalkar and Houmansadr, NDSS 2021, solved exactly instead of by bisection. ε scales that step.
    """

    def reach(self, distances: Tensor, squares: Tensor, along: Tensor) -> Tensor:
        return ((along.square() + distances.max() - squares).clamp(min=0).sqrt() - along).min()


@ATTACKS.register("min_sum")
class MinSum(_Bounded):
    """Goes as far from the honest mean as keeps its summed squared distance within any honest upload's.

    Shejwalkar and Houmansadr, NDSS 2021, solved exactly instead of by bisection. ε scales that step.
    """

    def reach(self, distances: Tensor, squares: Tensor, along: Tensor) -> Tensor:
        return ((distances.sum(1).max() - squares.sum()).clamp(min=0) / len(squares)).sqrt()
