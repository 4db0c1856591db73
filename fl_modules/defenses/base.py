"""The two shapes of rule: a mixer maps rows to rows, and a reducer maps rows to one vector."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from torch import Tensor

from ..context import Component, Context
from ..errors import NotApplicableError


class Mixing(ABC):
    """A linear map of rows. It can be computed from some rows and applied to others, as AG does."""

    @abstractmethod
    def apply(self, rows: Tensor) -> Tensor: ...

    def follow(self, context: Context) -> Context:
        """The context of the mixed rows."""
        return context


@dataclass(frozen=True)
class Select(Mixing):
    index: Tensor

    def apply(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, self.index)

    def follow(self, context: Context) -> Context:
        return context.take(self.index)


@dataclass(frozen=True)
class Average(Mixing):
    matrix: Tensor
    keeps_ids: bool = True
    """Whether row i of the result still stands for client i."""

    def apply(self, rows: Tensor) -> Tensor:
        # Rounding can push an average of values near the largest float over it.
        return (self.matrix.to(rows.dtype) @ rows).nan_to_num_()

    def follow(self, context: Context) -> Context:
        return context if self.keeps_ids else replace(context, clients=None, honest=None)


class Rule(Component):
    """Rules get finite rows `[n, d]`, never change them, and change `state` only through `Context.defer`."""

    knows_attackers = False

    def guaranteed(self, n: int, f: int) -> bool:
        """Whether the rule's published guarantee covers f attackers among n rows."""
        return 2 * f < n


class Mixer(Rule, ABC):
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
    @abstractmethod
    def reduce(self, rows: Tensor, context: Context) -> Tensor: ...


def require(holds: bool, rule: str, condition: str, rows: Tensor, context: Context) -> None:
    if not holds:
        raise NotApplicableError(f"{rule} needs {condition}, but n = {rows.shape[-2]} and f = {context.f}")
