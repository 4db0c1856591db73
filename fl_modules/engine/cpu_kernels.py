"""Convolution, bias and 2×2 max pooling of images `[B, H, W, C]` in one pass on a CPU.

The forward pass gives each image a vector lane, so that few channels leave no lane empty. The
backward pass visits only the gradients that are not zero: pooling leaves a quarter, and ReLU and
dropout far fewer.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from .vectors import add_scaled, largest, load, store

# Eight sums have to stay in registers.
_LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
Array = np.ndarray


class ConvolveAndPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        outputs, _, height, width = kernel.shape
        images = x.detach().contiguous().numpy()
        kernels = kernel.detach().permute(0, 2, 3, 1).contiguous().numpy()
        shape = (len(x), (x.shape[1] - height + 1) // 2, (x.shape[2] - width + 1) // 2, outputs)
        pooled, winners = np.empty(shape, images.dtype), np.empty(shape, np.uint8)
        _forward(_LANES, images.dtype)(images, kernels, bias.detach().contiguous().numpy(), pooled, winners)
        ctx.arrays = images, kernels, winners
        return torch.from_numpy(pooled)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        images, kernels, winners = ctx.arrays
        length, wants_input = kernels[0, 0].size, ctx.needs_input_grad[0]
        backward = _backward(kernels.shape[1], length + -length % (8 if length <= 8 else 16), wants_input, images.dtype)
        to_x, to_kernel, to_bias = map(
            torch.from_numpy, backward(images, kernels, gradient.contiguous().numpy(), winners)
        )
        return to_x if wants_input else None, to_kernel.permute(0, 3, 1, 2), to_bias


def _compile(kernel: Callable[..., Any], *constants: object) -> Callable[..., Any]:
    """Each variant gets its own name, by which Numba names its symbols and its cache files."""
    kernel.__qualname__ = "_".join(map(str, (kernel.__name__, *constants)))
    return njit(cache=True)(kernel)


@njit
def _aligned_zeros(size: int, like: Array) -> Array:
    """A vector that straddles two cache lines takes twice as long to load."""
    zeros = np.zeros(size + 16, like.dtype)
    start = -np.int64(zeros.ctypes.data) % 64 // zeros.itemsize
    return zeros[start : start + size]


@cache
def _forward(lanes: int, dtype: np.dtype) -> Callable[..., None]:
    def forward(images: Array, kernels: Array, bias: Array, pooled: Array, winners: Array) -> None:
        """Two outputs at a time, over a pooling window's corners a, b, c and d. A winner is 2 × down + right."""
        count, rows, columns, outputs = pooled.shape
        height, length = kernels.shape[1], kernels[0, 0].size
        pixels, weights = images.reshape(count, -1), kernels.reshape(outputs, height, length)
        right, down = images.shape[3] * lanes, images[0, 0].size * lanes
        block = _aligned_zeros(pixels.shape[1] * lanes, images)
        zero = load(block, 0, lanes)
        best = np.empty((rows * columns * outputs, lanes), images.dtype)
        where = np.empty(best.shape, np.uint8)
        ones = load(np.ones(lanes, images.dtype), 0, lanes)
        for first in range(0, count, lanes):
            used = min(lanes, count - first)
            _transpose(pixels[first : first + used], block.reshape(-1, lanes))
            for window in range(rows * columns):
                corner = 2 * (window // columns * down + window % columns * right)
                for one in range(0, outputs, 2):
                    two = min(one + 1, outputs - 1)
                    a1 = b1 = c1 = d1 = a2 = b2 = c2 = d2 = zero
                    for row in range(height):
                        first_row, second_row = weights[one, row], weights[two, row]
                        for place in range(length):
                            at, w1, w2 = corner + row * down + place * lanes, first_row[place], second_row[place]
                            a, b = load(block, at, lanes), load(block, at + right, lanes)
                            c, d = load(block, at + down, lanes), load(block, at + down + right, lanes)
                            a1, a2 = add_scaled(a1, w1, a), add_scaled(a2, w2, a)
                            b1, b2 = add_scaled(b1, w1, b), add_scaled(b2, w2, b)
                            c1, c2 = add_scaled(c1, w1, c), add_scaled(c2, w2, c)
                            d1, d2 = add_scaled(d1, w1, d), add_scaled(d2, w2, d)
                    for output, window_sums in ((one, (a1, b1, c1, d1)), (two, (a2, b2, c2, d2))):
                        value, winner = largest(window_sums)
                        at = (window * outputs + output) * lanes
                        store(best, at, add_scaled(value, bias[output], ones))
                        store(where, at, winner)
            for lane in range(used):
                own, moves = pooled[first + lane].reshape(-1), winners[first + lane].reshape(-1)
                for place in range(len(own)):
                    own[place], moves[place] = best[place, lane], where[place, lane]

    return _compile(forward, lanes, dtype)


@njit
def _transpose(rows: Array, columns: Array) -> None:
    for place in range(rows.shape[1]):
        for lane in range(len(rows)):
            columns[place, lane] = rows[lane, place]


@cache
def _backward(
    height: int, padded: int, wants_input: bool, dtype: np.dtype
) -> Callable[..., tuple[Array, Array, Array]]:
    """For kernels of `height` rows. A row meets one stretch of the image, and is `padded` to whole vectors."""

    def backward(images: Array, kernels: Array, gradient: Array, winners: Array) -> tuple[Array, Array, Array]:
        count, rows, columns, outputs = gradient.shape
        size, length, places = images[0].size, kernels[0, 0].size, rows * columns * outputs
        right, down = images.shape[3], images[0, 0].size
        weights = _aligned_zeros(outputs * height * padded, images)
        weights.reshape(-1, padded)[:, :length] = kernels.reshape(-1, length)
        to_weights, to_bias = _aligned_zeros(len(weights), images), np.zeros(outputs, images.dtype)
        to_images = np.zeros(count * size + padded if wants_input else 0, images.dtype)
        shifts = np.array([0, right, down, down + right])
        corners, owners, found = np.empty(places, np.int64), np.empty(places, np.uint32), np.empty(places, np.uint32)
        for place in range(places):
            window, owners[place] = divmod(place, outputs)
            corners[place] = 2 * (window // columns * down + window % columns * right)
        for image in range(count):
            pixels = images.ravel()[image * size :]
            if len(pixels) < size + padded:  # a row's padding would reach past the end
                pixels = np.concatenate((pixels, np.zeros(padded, images.dtype)))
            values, moves, nonzero = gradient[image].ravel(), winners[image].ravel(), np.uint64(0)
            for place in range(places):  # listed first, because a branch here could not be predicted
                found[nonzero] = place
                nonzero += np.uint64(values[place] != 0)
            for place in found[:nonzero]:
                value, output, corner = values[place], owners[place], corners[place] + shifts[moves[place]]
                to_bias[output] += value
                for row in range(height):
                    at, tap = corner + row * down, (output * height + row) * padded
                    store(to_weights, tap, add_scaled(load(to_weights, tap, padded), value, load(pixels, at, padded)))
                    if wants_input:
                        at += image * size
                        store(to_images, at, add_scaled(load(to_images, at, padded), value, load(weights, tap, padded)))
        to_kernels = to_weights.reshape(-1, padded)[:, :length].copy().reshape(kernels.shape)
        return to_images[: count * size].reshape(-1, *images.shape[1:]), to_kernels, to_bias

    return _compile(backward, height, padded, wants_input, dtype)
