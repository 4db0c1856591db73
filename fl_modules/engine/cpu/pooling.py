"""2×2 max pooling that cannot join a convolution, such as after ordinary dropout."""

from functools import cache
from math import prod

import numpy as np

from .base_stage import Stage, Step
from .jit import LANES, Array, Kernel, compile_kernel, empty, table
from .tiles import entries, largest, load, store

WINDOW = 4  # its corners


def windows(grid: Array) -> Array:
    """`[..., H, W]` to `[..., H // 2, W // 2, 2, 2]`."""
    *others, height, width = grid.shape
    whole = grid[..., : height - height % 2, : width - width % 2]
    return whole.reshape(*others, height // 2, 2, width // 2, 2).swapaxes(-2, -3)


class PoolingStage(Stage):
    def __init__(self, shape: tuple[int, ...]) -> None:
        corners = windows(np.arange(prod(shape)).reshape(shape) * LANES)
        self.shape, self.corners, self.inputs = corners.shape[:3], table(corners), prod(shape)

    def forward(self, x: Array, step: Step) -> tuple[Array, tuple[Array, ...]]:
        y = empty((*x.shape[:2], prod(self.shape) * LANES), x.dtype)
        winners = empty(y.shape, self.corners.dtype)
        _forward(x.dtype)(x, self.corners, y, winners)
        return y, (winners,)

    def backward(self, gradient: Array, saved: tuple[Array, ...], step: Step, to_weights: Array) -> Array:
        (winners,) = saved
        to_x = empty((*gradient.shape[:2], self.inputs * LANES), gradient.dtype)
        to_x[:] = 0
        np.put_along_axis(to_x, winners + np.arange(winners.shape[2]) % LANES, gradient, 2)
        return to_x


@cache
def _forward(dtype: np.dtype) -> Kernel:
    def pool(x: Array, corners: Array, y: Array, winners: Array) -> None:
        for model in range(len(x)):
            for block in range(x.shape[1]):
                images, out, won = x[model, block], y[model, block], winners[model, block]
                for window in range(len(corners) // WINDOW):
                    places = entries(corners, window * WINDOW, WINDOW)
                    values, labels = largest(load(images, 0, places, LANES), places)
                    store(out, (window * LANES,), (0,), values)
                    store(won, (window * LANES,), (0,), labels)

    return compile_kernel(pool, dtype)
