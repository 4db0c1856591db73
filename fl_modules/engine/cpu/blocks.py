"""Steps on blocks that the layers share: transposing, and the bias and ReLU after a product."""

import numpy as np
from numba import njit

from .jit import LANES, Array, helper
from .tiles import entries, load, store, transposed


@helper
def transpose(source: Array, rows: Array, target: Array, columns: Array) -> None:
    """`target[columns[j] + i] = source[rows[i] + j]`, which turns examples into a block, or a block into examples."""
    if min(len(rows), len(columns)) < LANES:
        for i in range(len(rows)):
            for j in range(len(columns)):
                target[columns[j] + i] = source[rows[i] + j]
        return
    for first_row in range(0, len(rows), LANES):
        i = min(first_row, len(rows) - LANES)  # the last tile overlaps the one before
        starts = entries(rows, i, LANES)
        for first_column in range(0, len(columns), LANES):
            j = min(first_column, len(columns) - LANES)
            store(target, entries(columns, j, LANES), (i,), transposed(load(source, j, starts, LANES)))


@helper
def activate(block: Array, bias: Array, rectified: bool) -> None:
    """Adds each channel's bias, if there are any, and applies ReLU."""
    floor = block.dtype.type(0 if rectified else -np.inf)
    channels = block.reshape(max(1, len(bias)), -1)
    for channel in range(len(channels)):
        values, shift = channels[channel], bias[channel] if len(bias) else block.dtype.type(0)
        for place in range(len(values)):
            value = values[place] + shift
            values[place] = floor if value < floor else value  # NaN stays


@helper
def activate_backward(gradient: Array, block: Array, to_bias: Array, rectified: bool) -> None:
    """Takes the gradient back through `activate`, which gave `block`, in place. The bias's is added to `to_bias`."""
    if rectified:
        for place in range(len(gradient)):
            gradient[place] = 0 if block[place] <= 0 else gradient[place]
    channels = gradient.reshape(max(1, len(to_bias)), -1)
    for channel in range(len(to_bias)):
        to_bias[channel] += _total(channels[channel])


@njit(fastmath={"reassoc"})  # in vectors, whose order is fixed when it is compiled
def _total(values: Array) -> float:
    total = values.dtype.type(0)
    for place in range(len(values)):
        total += values[place]
    return total
