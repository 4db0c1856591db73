"""What the chain asks of a layer's kernels."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from .jit import Array


@dataclass(frozen=True)
class Step:
    """One pass of K models, each over its own batch."""

    weights: Array
    """`[K, d]`."""
    keys: Array
    examples: Array
    """The inputs' values, flat. An image's channels come last."""
    starts: Array
    """`[K, blocks, LANES]`: where in `examples` each of a batch begins."""
    needs_gradient: bool


class Slots(NamedTuple):
    """Where a layer's parameters lie in a model's weights. Without a bias, its slice is empty."""

    weight: int
    weight_end: int
    bias: int
    bias_end: int


class Stage(ABC):
    """It keeps nothing between calls."""

    shape: tuple[int, ...]
    """Of one example's output."""

    @abstractmethod
    def forward(self, x: Array, step: Step) -> tuple[Array, tuple[Array, ...]]:
        """The output's blocks, and what `backward` needs."""

    @abstractmethod
    def backward(self, gradient: Array, saved: tuple[Array, ...], step: Step, to_weights: Array) -> Array:
        """Fills its slots of `to_weights`, and returns the gradient of its input. It may overwrite `gradient`."""
