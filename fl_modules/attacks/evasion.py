"""Wrappers for attackers who know that the server looks for collusion, and clips."""

import sys
from dataclasses import dataclass, replace

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from ..errors import InputError
from ..geometry import directions, mean
from ..seeds import derive
from .base import View
from .registry import ATTACKS
from .statistical import deviation
from .wrappers import Disguise, Wrapper, with_someone


@ATTACKS.register("split")
@dataclass
class Splitting(Disguise):
    """Divides the attackers into `groups` that look unrelated: each adds a decoy, and the decoys cancel.

    A decoy is `scale` times each coordinate's honest deviation. It is drawn once, or with `fresh` in every round.
    """

    groups: PositiveInt = 3
    scale: NonNegativeFloat = 1.0
    fresh: bool = False

    def cover(self, view: View) -> Tensor:
        context = view.context if self.fresh else replace(view.context, round=0)
        decoys = replace(view, attackers=self.groups, context=context).draw("split")
        members = [derive(context.seed, "group", str(client)) % self.groups for client in context.ids]
        return self.scale * deviation(view.honest) * directions(decoys - mean(decoys))[members] * decoys.shape[1] ** 0.5


@ATTACKS.register("framing")
@dataclass
class Framing(Disguise):
    """Adds an honest client's offset from the honest mean, so that this client looks like an accomplice.

    Clients are ranked once, at random. The attackers share out the first `victims` among those present.
    """

    victims: PositiveInt = 2

    def cover(self, view: View) -> Tensor:
        if view.honest_ids is None:
            raise InputError("framing needs `honest_ids`, which say whose the honest uploads are")
        ranks = [derive(view.context.seed, "victim", str(client)) for client in view.honest_ids]
        victims = sorted(range(len(ranks)), key=ranks.__getitem__)[: self.victims]
        return view.honest[[victims[turn % len(victims)] for turn in range(view.attackers)]] - mean(view.honest)


@ATTACKS.register("blended")
@dataclass
class Blended(Disguise):
    """Adds each attacker's own offset from the honest mean, so that it differs from the others as honest clients do."""

    def trains(self, round: int) -> bool:
        return True

    def cover(self, view: View) -> Tensor:
        return view.trained - mean(view.honest)


@dataclass
class _PartTime(Wrapper):
    """Attackers choose once they see who takes part, so they always train, and on their true data."""

    def __post_init__(self) -> None:
        if self.attack.poison(sys.maxsize, sys.maxsize):
            raise InputError("opportunist and lone cannot wrap an attack that poisons data")

    def trains(self, round: int) -> bool:
        return True


@ATTACKS.register("opportunist")
@dataclass
class Opportunist(_PartTime):
    """Attacks only in rounds where attackers are at least a `share` of the clients.

    In the others each uploads its own update times `stretch`, which inflates or shrinks a clipping radius.
    """

    share: NonNegativeFloat = 0.5
    stretch: NonNegativeFloat = 1.0

    def craft(self, view: View) -> Tensor:
        if view.attackers >= self.share * (view.attackers + view.honest.shape[-2]):
            return self.attack.craft(with_someone(view))
        return view.stretched(view.trained, self.stretch)


@ATTACKS.register("lone")
@dataclass
class Lone(_PartTime):
    """Only `strikers` of the attackers attack in a round, drawn anew each time. The others upload their own updates."""

    strikers: PositiveInt = 1

    def craft(self, view: View) -> Tensor:
        striking = torch.randperm(view.attackers, generator=view.context.generator("lone")) < self.strikers
        return torch.where(
            striking[:, None].to(view.honest.device), self.attack.craft(with_someone(view)), view.trained
        )
