"""The two ends of the scale: no defense, and one that knows who attacks."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..context import Context
from ..errors import NotApplicableError
from ..geometry import mean
from .base import Filter, Reducer
from .registry import DEFENSES


@DEFENSES.register("none")
@dataclass
class KeepAll(Filter):
    """Averages every finite upload, by size as FedAvg does."""

    robust = False

    def select(self, rows: Tensor, context: Context) -> Tensor:
        return torch.arange(len(rows), device=rows.device)

    def guaranteed(self, n: int, f: int) -> bool:
        return True  # it promises nothing, so nothing lapses


@DEFENSES.register("mean")
@dataclass
class Mean(Reducer):
    """Averaging by size as a reducer, with no detection rates."""

    batched = True
    robust = False

    def reduce(self, rows: Tensor, context: Context) -> Tensor:
        return mean(rows, context.sizes)


@DEFENSES.register("ideal")
@dataclass
class Ideal(KeepAll):
    """Keeps just the honest clients: a yardstick that no real server can run."""

    knows_attackers = True

    def select(self, rows: Tensor, context: Context) -> Tensor:
        if context.honest is None:
            raise NotApplicableError("ideal needs `honest`, a mask of the honest rows")
        return context.honest.nonzero()[:, 0]
