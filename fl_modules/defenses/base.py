"""The two shapes of rule: a mixer maps rows to rows, and a reducer maps rows to one vector."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ..context import Component, Context
from ..errors import NotApplicableError
from ..geometry import by_size, combine

_WIDE = 4096  # columns, from which looking for equal averages costs less than it saves


class Mixing(ABC):
    """A linear map of rows. It can be computed from some rows and applied to others, as AG does."""

    @abstractmethod
    def apply(self, rows: Tensor) -> Tensor: ...

    @abstractmethod
    def mean(self, rows: Tensor, sizes: Tensor) -> Tensor:
        """The mean of the mixed rows by size, without making them. The `sizes` are those of the `rows`."""

    @property
    def empty(self) -> bool:
        return False

    def drops_some(self, rows: Tensor) -> bool:
        return False

    def follow(self, context: Context) -> Context:
        """The context of the mixed rows."""
        return context


@dataclass(frozen=True)
class Select(Mixing):
    index: Tensor
    factors: Tensor | None = None
    """Scales the rows that are kept."""

    def apply(self, rows: Tensor) -> Tensor:
        kept = rows.index_select(0, self.index)
        return kept if self.factors is None else Scale(self.factors).apply(kept)

    def mean(self, rows: Tensor, sizes: Tensor) -> Tensor:
        shares = rows.new_zeros(len(rows))
        factors = rows.new_ones(()) if self.factors is None else self.factors
        shares[self.index] = (factors / len(self.index)).to(shares) * relative(sizes[self.index])
        return combine(shares, rows)

    def follow(self, context: Context) -> Context:
        return context.take(self.index)

    @property
    def empty(self) -> bool:
        return not len(self.index)

    def drops_some(self, rows: Tensor) -> bool:
        return len(self.index) < len(rows)


@dataclass(frozen=True)
class Scale(Mixing):
    factors: Tensor

    def apply(self, rows: Tensor) -> Tensor:
        return rows * self.factors[..., None].to(rows.dtype)

    def mean(self, rows: Tensor, sizes: Tensor) -> Tensor:
        return combine(self.factors / rows.shape[-2] * relative(sizes), rows)


@dataclass(frozen=True)
class Average(Mixing):
    matrix: Tensor
    keeps_ids: bool = True
    """Whether row i of the result still stands for client i. If not, it has the mean size of its members."""

    def apply(self, rows: Tensor) -> Tensor:
        if rows.is_cpu and rows.dim() == 2 and rows.shape[1] >= _WIDE:
            distinct, copies = self._distinct
            return _averages(distinct, rows).index_select(0, copies)
        return _averages(self.matrix, rows)

    @cached_property
    def _distinct(self) -> tuple[Tensor, Tensor]:
        """Rows often have the same neighbours, and each such average need only be taken once."""
        return self.matrix.unique(dim=0, return_inverse=True)

    def mean(self, rows: Tensor, sizes: Tensor) -> Tensor:
        return combine((self.matrix * relative(self._mixed_sizes(sizes))[..., None]).mean(-2), rows)

    def follow(self, context: Context) -> Context:
        if self.keeps_ids:
            return context
        sizes = None if context.sizes is None else self._mixed_sizes(context.sizes)
        return replace(context, clients=None, honest=None, sizes=sizes)

    def _mixed_sizes(self, sizes: Tensor) -> Tensor:
        if self.keeps_ids:
            return sizes
        members = self.matrix != 0
        return ((members * sizes.double()).sum(-1) / members.sum(-1)).to(sizes)


def relative(sizes: Tensor) -> Tensor:
    """The sizes, scaled to a mean of one."""
    return by_size(torch.ones_like(sizes), sizes)


def _averages(matrix: Tensor, rows: Tensor) -> Tensor:
    # Rounding can push an average of values near the largest float over it.
    return (matrix.to(rows.dtype) @ rows).nan_to_num_()


class Rule(Component):
    """Rules get finite rows `[n, d]`, never change them, and change `state` only through `Context.defer`."""

    knows_attackers = False
    robust = True
    """A robust rule is also spared the rows whose length overflows, as if they were infinite."""
    averages = True
    """Given identical rows it returns that row, as all do that set no step size of their own."""
    shuffles = False
    """It draws by row position, so the order of the rows changes its result."""

    def guaranteed(self, n: int, f: int) -> bool:
        """Whether the rule's published guarantee covers f attackers among n rows."""
        return 2 * f < n


class Mixer(Rule, ABC):
    fixed_count = False
    """How many rows it keeps follows from n and f, whatever the rows hold."""

    @abstractmethod
    def mix(self, rows: Tensor, context: Context) -> Mixing: ...


class Filter(Mixer):
    """A mixer that keeps some rows and drops the rest."""

    @abstractmethod
    def select(self, rows: Tensor, context: Context) -> Tensor:
        """The indices of the rows to keep."""

    def mix(self, rows: Tensor, context: Context) -> Mixing:
        return Select(self.select(rows, context).sort().values)


class Reducer(Rule, ABC):
    coordinatewise = False
    """It has no memory and treats each column on its own, so it may be given some columns at a time."""

    def __init_subclass__(cls) -> None:
        cls.coordinatewise = vars(cls).get("coordinatewise", False)  # not inherited, as a subclass may reduce otherwise

    @abstractmethod
    def reduce(self, rows: Tensor, context: Context) -> Tensor: ...


def require(holds: bool, rule: str, condition: str, rows: Tensor, context: Context) -> None:
    if not holds:
        raise NotApplicableError(f"{rule} needs {condition}, but n = {rows.shape[-2]} and f = {context.f}")


def weighted(weights: Tensor, sizes: Tensor | None, factors: Tensor | None = None) -> Select:
    """Keeps the rows of positive weight, scaled so that their mean by size is the one by weight times size."""
    kept = (weights > 0).nonzero()[:, 0]
    counted = weights[kept]
    if sizes is not None and len(kept):
        counted = counted * relative(sizes[kept])
    shares = weights[kept] / counted.mean()
    return Select(kept, shares if factors is None else shares * factors[kept])
