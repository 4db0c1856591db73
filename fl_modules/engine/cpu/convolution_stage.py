"""Convolution, with its bias, 2×2 max pooling and ReLU. Forward, it is a product over a block of images."""

from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np

from .base_stage import Slots, Stage, Step
from .blocks import activate, transpose
from .jit import LANES, Array, Kernel, compile_kernel, empty, scratch, table
from .pooling import windows
from .product import Product, Tiling, multiply, tiled
from .sparse import SparseBackward
from .tiles import load, store


class _Canvas(NamedTuple):
    """The layer's own copy of a block, with zeros around each image."""

    size: int
    places: Array
    """Where each of the input's features goes. Empty if the input's block serves as it is."""


class ConvolutionStage(Stage):
    def __init__(
        self,
        shape: tuple[int, ...],
        filters: tuple[int, ...],
        padding: tuple[int, int],
        slots: Slots,
        pooled: bool,
        rectified: bool,
        first: bool,
        passes_gradient: bool,
    ) -> None:
        """The `first` stage reads the examples themselves."""
        (channels, height, width), (outputs, _, *reach), (top, left) = shape, filters, padding
        self.slots, self.pooled, self.rectified, self.first = slots, pooled, rectified, first

        sides = (height + 2 * top, width + 2 * left)
        canvas = np.arange(channels * prod(sides)).reshape(channels, *sides) * LANES
        inside = canvas[:, top : top + height, left : left + width]
        places = table(inside.transpose(1, 2, 0) if first else inside)
        self.canvas = _Canvas(canvas.size * LANES, places if first or any(padding) else table([]))

        corners = canvas[0, : sides[0] - reach[0] + 1, : sides[1] - reach[1] + 1]  # of the patches under a filter
        corners = windows(corners) if pooled else corners
        self.shape = (outputs, *corners.shape[:2])
        positions, taps = prod(self.shape[1:]), prod(filters[1:])
        product = Product(
            left_rows=np.arange(outputs) * taps,
            left_terms=np.arange(taps),
            right_terms=canvas[:, : reach[0], : reach[1]],
            right_columns=corners.ravel(),
            out_rows=np.arange(outputs) * positions * LANES,
            out_columns=np.arange(positions).repeat(corners.size // positions) * LANES,
        )
        self.product, self.tiling = tiled(product, pooled=pooled)
        self.sparse = SparseBackward(shape, filters, padding, slots, rectified, first, passes_gradient)
        self.labels = self.sparse.offsets_of(corners // LANES)

    def forward(self, x: Array, step: Step) -> tuple[Array, tuple[Array, ...]]:
        dtype = step.weights.dtype
        y = empty((*step.starts.shape[:2], prod(self.shape) * LANES), dtype)
        winners = empty((*y.shape[:2], y.shape[2] if self.pooled and step.needs_gradient else 0), self.labels.dtype)
        kernel = _forward(self.tiling, self.pooled, self.first, dtype)
        layer = (self.slots, self.canvas, self.product, self.labels, self.rectified)
        kernel(x, step.starts, step.weights, *layer, y, winners)
        return y, (x, y, winners)

    def backward(self, gradient: Array, saved: tuple[Array, ...], step: Step, to_weights: Array) -> Array:
        x, y, winners = saved
        if not self.pooled:  # each output has its own patch
            winners = np.tile(self.labels.repeat(LANES), (*y.shape[:2], self.shape[0]))
        return self.sparse(x, y, winners, gradient, step, to_weights)


@cache
def _forward(tiling: Tiling, pooled: bool, first: bool, dtype: np.dtype) -> Kernel:
    rows, columns, lanes = tiling

    def convolve(
        x: Array, starts: Array, weights: Array, slots: Slots, canvas: _Canvas, product: Product, labels: Array,
        rectified: bool, y: Array, winners: Array,
    ) -> None:  # fmt: skip
        images = scratch(canvas.size, y)
        for model in range(len(weights)):
            filters, bias = weights[model, slots.weight :], weights[model, slots.bias : slots.bias_end]
            for block in range(starts.shape[1]):
                if first:
                    transpose(x, starts[model, block], images, canvas.places)
                elif len(canvas.places):
                    own = x[model, block]
                    for feature in range(len(canvas.places)):
                        store(images, (canvas.places[feature],), (0,), load(own, feature * LANES, (0,), LANES))
                else:
                    images = x[model, block]
                out = y[model, block]
                if pooled:
                    multiply(filters, images, out, product, rows, columns, lanes, (labels, winners[model, block]))
                else:
                    multiply(filters, images, out, product, rows, columns, lanes, None)
                activate(out, bias, rectified)

    return compile_kernel(convolve, tiling, pooled, first, dtype)
