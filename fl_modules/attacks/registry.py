"""The attacks' names, and a user's function from the honest uploads to the crafted ones, as an attack."""

from functools import partial
from typing import Any

from torch import Tensor

from ..adapters import Plain, adapted
from ..registry import Factory, Registry
from .base import Attack, View


class _PlainAttack(Plain, Attack):
    def __init__(self, target: Any) -> None:
        super().__init__(target)
        options = target.keywords if isinstance(target, partial) else vars(target)
        if "epsilon" in options:
            self.epsilon = options["epsilon"]  # which `search` sets

    def trains(self, round: int) -> bool:
        return "own" in self.asks

    def craft(self, view: View) -> Tensor:
        offered: dict[str, Any] = {"attackers": view.attackers, "view": view}
        offered |= {"own": view.trained.clone()} if "own" in self.asks else {}
        if hasattr(self, "epsilon"):
            offered["epsilon"] = self.state["attributes"]["epsilon"] = self.epsilon
        size = view.honest.shape[1]
        result, self.state["attributes"] = self.call(view.honest, offered, [(size,), (view.attackers, size)])
        return result


def _as_attack(found: Any) -> Factory:
    return adapted(found, Attack, _PlainAttack, ("attackers", "own", "view"))


ATTACKS = Registry("attack", adapt=_as_attack)
ATTACKS.also_known.append("suite")
