"""Attacks that start from the attackers' own updates."""

from dataclasses import dataclass

from torch import Tensor

from .base import ATTACKS, Attack, View


@ATTACKS.register("none")
@dataclass
class Behave(Attack):
    """Attackers train and upload as honest clients do. `epsilon` is accepted and has no effect."""

    epsilon: float = 0.0
    batched = True

    def trains(self, round: int) -> bool:
        return True

    def craft(self, view: View) -> Tensor:
        return view.trained


@ATTACKS.register("sign_flip")
@dataclass
class SignFlip(Behave):
    """Each attacker uploads −ε times its own update."""

    epsilon: float = 1.0

    def craft(self, view: View) -> Tensor:
        return -self.epsilon * view.trained
