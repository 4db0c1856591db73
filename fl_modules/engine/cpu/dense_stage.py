"""A dense layer, with its bias and ReLU."""

from functools import cache
from typing import NamedTuple

import numpy as np

from .base_stage import Slots, Stage, Step
from .blocks import activate, activate_backward, transpose
from .jit import LANES, Array, Kernel, compile_kernel, empty, round_up, table
from .product import Product, Tiling, multiply, tiled


class _Products(NamedTuple):
    output: tuple[Product, Tiling]
    to_input: tuple[Product, Tiling]
    to_weights: tuple[Product, Tiling]
    example_starts: Array
    """`to_weights` takes its vectors along the inputs, and so from a copy that has one example after another."""


class DenseStage(Stage):
    def __init__(self, matrix: tuple[int, ...], slots: Slots, rectified: bool, passes_gradient: bool) -> None:
        self.outputs, self.inputs = matrix
        self.shape = (self.outputs,)
        self.slots, self.rectified, self.passes_gradient = slots, rectified, passes_gradient

    def forward(self, x: Array, step: Step) -> tuple[Array, tuple[Array, ...]]:
        product, tiling = _products(self.outputs, self.inputs, x.shape[1]).output
        y = empty((*x.shape[:2], self.outputs * LANES), x.dtype)
        _forward(tiling, x.dtype)(x, step.weights, self.slots, product, self.rectified, y)
        return y, (x, y)

    def backward(self, gradient: Array, saved: tuple[Array, ...], step: Step, to_weights: Array) -> Array:
        x, y = saved
        products = _products(self.outputs, self.inputs, x.shape[1])
        product, tiling = products.to_weights
        starts = products.example_starts
        examples = empty((starts.size * round_up(self.inputs, LANES) + starts.size * LANES,), x.dtype)
        kernel = _to_weights(tiling, x.dtype)
        kernel(x, y, gradient, self.slots, product, self.rectified, examples, starts, to_weights)
        to_x = empty(x.shape if self.passes_gradient else (0, 0, 0), x.dtype)
        if self.passes_gradient:  # a layer with the transposed matrix, no bias and no ReLU
            product, tiling = products.to_input
            _forward(tiling, x.dtype)(gradient, step.weights, self.slots._replace(bias_end=0), product, False, to_x)
        return to_x


@cache
def _products(outputs: int, inputs: int, blocks: int) -> _Products:
    matrix_rows, matrix_columns = np.arange(outputs) * inputs, np.arange(inputs)
    x_features, x_blocks = np.arange(inputs) * LANES, np.arange(blocks) * inputs * LANES
    y_features, y_blocks = np.arange(outputs) * LANES, np.arange(blocks) * outputs * LANES
    y_examples = y_blocks[:, None] + np.arange(LANES)
    # An odd number of vectors apart, or the examples would all compete for the same few places in the cache.
    starts = np.arange(blocks * LANES) * (round_up(inputs, LANES) // LANES | 1) * LANES
    lanes = min(LANES, 1 << inputs.bit_length() - 1)
    vectors = np.minimum(np.arange(0, inputs, lanes), inputs - lanes)  # the last overlaps the one before
    return _Products(
        tiled(Product(matrix_rows, matrix_columns, x_features, x_blocks, y_features, y_blocks)),
        tiled(Product(matrix_columns, matrix_rows, y_features, y_blocks, x_features, x_blocks)),
        tiled(Product(y_features, y_examples, starts, vectors, matrix_rows, vectors), lanes),
        table(starts).reshape(blocks, LANES),
    )


@cache
def _forward(tiling: Tiling, dtype: np.dtype) -> Kernel:
    rows, columns, lanes = tiling

    def dense(x: Array, weights: Array, slots: Slots, product: Product, rectified: bool, y: Array) -> None:
        for model in range(len(weights)):
            multiply(weights[model, slots.weight :], x[model], y[model], product, rows, columns, lanes, None)
            if rectified or slots.bias_end:
                for block in range(y.shape[1]):
                    activate(y[model, block], weights[model, slots.bias : slots.bias_end], rectified)

    return compile_kernel(dense, tiling, dtype)


@cache
def _to_weights(tiling: Tiling, dtype: np.dtype) -> Kernel:
    rows, columns, lanes = tiling

    def dense_backward(
        x: Array, y: Array, gradient: Array, slots: Slots, product: Product, rectified: bool,
        examples: Array, starts: Array, to_weights: Array,
    ) -> None:  # fmt: skip
        features = np.arange(0, x.shape[2], LANES).astype(np.int32)
        for model in range(len(x)):
            to_bias = to_weights[model, slots.bias : slots.bias_end]
            to_bias[:] = 0
            for block in range(x.shape[1]):
                activate_backward(gradient[model, block], y[model, block], to_bias, rectified)
                transpose(x[model, block], features, examples, starts[block])
            multiply(gradient[model], examples, to_weights[model, slots.weight :], product, rows, columns, lanes, None)

    return compile_kernel(dense_backward, tiling, dtype)
