"""The stages without weights: reading the examples into blocks, and dropout."""

from functools import cache
from math import prod

import numpy as np

from .. import noise
from .base_stage import Stage, Step
from .blocks import transpose
from .jit import LANES, Array, Kernel, compile_kernel, empty, helper, table
from .tiles import load, multiplied, store

_scrambled = helper(noise.scrambled)


class InputStage(Stage):
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.places = table(np.moveaxis(np.arange(prod(shape)).reshape(shape), 0, -1) * LANES)

    def forward(self, x: Array, step: Step) -> tuple[Array, tuple[Array, ...]]:
        y = empty((*step.starts.shape[:2], len(self.places) * LANES), x.dtype)
        _read(x.dtype)(x, step.starts, self.places, y)
        return y, ()

    def backward(self, gradient: Array, saved: tuple[Array, ...], step: Step, to_weights: Array) -> Array:
        return gradient


class DropoutStage(Stage):
    """In place. The stage before then finds zeros in its saved output, but only where its gradient is zero too."""

    def __init__(self, shape: tuple[int, ...], p: float, layer: int, by_channel: bool) -> None:
        self.shape, self.rule = shape, noise.dropout_rule(layer, p)
        self.units = shape[0] if by_channel else prod(shape)

    def forward(self, x: Array, step: Step) -> tuple[Array, tuple[Array, ...]]:
        factors = empty((*x.shape[:2], self.units * LANES), x.dtype)
        _draw(x.dtype)(step.keys, *self.rule, factors)
        _scale(x.dtype)(x, factors)
        return x, (factors,)

    def backward(self, gradient: Array, saved: tuple[Array, ...], step: Step, to_weights: Array) -> Array:
        _scale(gradient.dtype)(gradient, *saved)
        return gradient


@cache
def _read(dtype: np.dtype) -> Kernel:
    def read(examples: Array, starts: Array, places: Array, y: Array) -> None:
        for model in range(len(y)):
            for block in range(y.shape[1]):
                transpose(examples, starts[model, block], y[model, block], places)

    return compile_kernel(read, dtype)


@cache
def _draw(dtype: np.dtype) -> Kernel:
    def draw(keys: Array, stream: int, threshold: int, scale: float, factors: Array) -> None:
        units, choices = factors.shape[2] // LANES, np.array([0, scale], factors.dtype)
        for model in range(len(factors)):
            key = keys[model]
            for example in range(factors.shape[1] * LANES):
                for unit in range(units):  # a lookup, since a branch on a random number is slow
                    kept = _scrambled(key, stream, example * units + unit) >= threshold
                    factors[model, example // LANES, unit * LANES + example % LANES] = choices[int(kept)]

    return compile_kernel(draw, dtype)


@cache
def _scale(dtype: np.dtype) -> Kernel:
    def scale(x: Array, factors: Array) -> None:
        span = x.size // factors.size
        for unit in range(factors.size // LANES):
            own = load(factors, unit * LANES, (0,), LANES)
            for place in range(unit * span * LANES, (unit + 1) * span * LANES, LANES):
                store(x, (place,), (0,), multiplied(load(x, place, (0,), LANES), own))

    return compile_kernel(scale, dtype)
