"""A user's function from `[n, d]` to `[d]`, as a reducer."""

from typing import Any

from torch import Tensor

from ..adapters import Plain, adapted
from ..context import Context
from ..registry import Factory
from .base import Reducer, Rule


class _PlainRule(Plain, Reducer):
    def reduce(self, rows: Tensor, context: Context) -> Tensor:
        sizes = context.sizes_of(rows).clone()  # it may normalise them in place
        offered = {"f": context.f, "clients": context.clients, "sizes": sizes, "context": context}
        result, attributes = self.call(rows, offered, [(rows.shape[1],)])
        context.defer(lambda: self.state.update(attributes=attributes))
        return result


def as_rule(found: Any) -> Factory:
    return adapted(found, Rule, _PlainRule, ("f", "clients", "sizes", "context"))
