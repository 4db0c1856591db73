"""Rules that treat each coordinate on its own."""

from dataclasses import dataclass

import torch
from pydantic import PositiveFloat
from torch import Tensor

from ..context import Context
from ..geometry import by_sorted_columns, mean
from .base import Reducer, require
from .registry import DEFENSES


def trimmed_mean(rows: Tensor, trim: int) -> Tensor:
    if not trim:
        return mean(rows)
    return by_sorted_columns(rows, lambda ordered: mean(ordered[..., trim : rows.shape[-2] - trim, :]))


def median(rows: Tensor) -> Tensor:
    return trimmed_mean(rows, (rows.shape[-2] - 1) // 2)


def around_median(rows: Tensor, count: int) -> Tensor:
    """The mean of the `count` values nearest each coordinate's median. Of two as near, the lower stays."""
    n = rows.shape[-2]

    def reduce(ordered: Tensor) -> Tensor:
        middle = ordered[..., (n - 1) // 2, None, :] / 2 + ordered[..., n // 2, None, :] / 2
        # The nearest values are neighbours in sorted order, so it is enough to find where they start.
        start = (middle - ordered[..., : n - count, :] > ordered[..., count:, :] - middle).sum(-2, keepdim=True)
        return mean(ordered.gather(-2, start + torch.arange(count, device=rows.device)[:, None]))

    return by_sorted_columns(rows, reduce)


@DEFENSES.register("trimmed_mean")
@dataclass
class TrimmedMean(Reducer):
    """The mean of each coordinate without its f lowest and f highest values (Yin et al., ICML 2018).

    It ignores sizes: each value that is left counts once.
    """

    batched = coordinatewise = True

    def reduce(self, rows: Tensor, context: Context) -> Tensor:
        require(2 * context.f < rows.shape[-2], "trimmed_mean", "f < n/2", rows, context)
        return trimmed_mean(rows, context.f)


@DEFENSES.register("median")
@dataclass
class Median(Reducer):
    """The median of each coordinate (Yin et al., ICML 2018): for even n, the midpoint of the middle two.

    It ignores sizes: each client counts once.
    """

    batched = coordinatewise = True

    def reduce(self, rows: Tensor, context: Context) -> Tensor:
        return median(rows)


@DEFENSES.register("meamed")
@dataclass
class MeanAroundMedian(Reducer):
    """The mean of the n − f values nearest each coordinate's median (Xie et al., arXiv:1802.10116).

    It ignores sizes: each of those values counts once.
    """

    batched = coordinatewise = True

    def reduce(self, rows: Tensor, context: Context) -> Tensor:
        require(context.f < rows.shape[-2], "meamed", "f < n", rows, context)
        return around_median(rows, rows.shape[-2] - context.f)


@DEFENSES.register("sign_vote")
@dataclass
class SignVote(Reducer):
    """A fixed `step` along each coordinate's majority sign, and none on a tie (Bernstein et al., ICLR 2019).

    It ignores sizes: each client has one vote.
    """

    step: PositiveFloat = 0.002
    batched = coordinatewise = True
    averages = False

    def reduce(self, rows: Tensor, context: Context) -> Tensor:
        return self.step * rows.sign().sum(-2).sign()
