"""Lets a plain function or a callable class stand in for a defense or an attack."""

from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .context import Component
from .errors import InputError
from .registry import Factory, parameters_of, with_options


class Plain(Component):
    """A class's attributes are its memory. Each call works on a copy of them, so probing changes nothing."""

    def __init__(self, target: Any) -> None:
        self.target, self.name = target, getattr(getattr(target, "func", type(target)), "__name__", "it")
        self.asks = list(parameters_of(target.func if isinstance(target, partial) else type(target).__call__))
        self.state["attributes"] = {} if isinstance(target, partial) else vars(target)

    def call(self, rows: Tensor, offered: Mapping[str, Any], shapes: list[tuple[int, ...]]) -> tuple[Tensor, Any]:
        """The result, and the attributes after it. Of what is offered, it gets what it has a parameter for."""
        self.target.__dict__ = deepcopy(self.state["attributes"])
        result = self.target(rows.clone(), **{name: value for name, value in offered.items() if name in self.asks})
        if tuple(getattr(result, "shape", "?")) not in shapes:
            got = list(result.shape) if hasattr(result, "shape") else type(result).__name__
            raise InputError(f"{self.name} must return {' or '.join(str(list(s)) for s in shapes)}, but gave {got}")
        return torch.as_tensor(result).detach().to(rows), vars(self.target)


def adapted(found: Any, kind: type, plain: type[Plain], offered: tuple[str, ...]) -> Factory:
    """A function's options follow its first parameter, and a class's are those of its constructor."""
    if isinstance(found, type) and issubclass(found, kind):
        return found
    if isinstance(found, type):
        if not any("__call__" in vars(base) for base in found.__mro__):
            raise InputError(f"{found.__name__} must have a __call__ method, or be a subclass of one of ours")
        return with_options(found, lambda **options: plain(found(**options)), ())
    first = list(parameters_of(found))[:1]
    return with_options(found, lambda **options: plain(partial(found, **options)), (*first, *offered))
