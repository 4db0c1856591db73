"""The backward pass of a convolution, over only the gradients that are not zero.

Pooling leaves a quarter of them, and ReLU and dropout far fewer. Each one adds a multiple of its patch to its filter's
gradient, and a multiple of its filter to its patch's. Which patch differs from image to image, so here the vectors run
along the lines of one image `[H, W, C]`.
"""

from functools import cache
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from .base_stage import Slots, Step
from .blocks import activate_backward, transpose
from .jit import LANES, SUMS, Array, Kernel, compile_kernel, empty, helper, scratch, table
from .tiles import accumulate, add_products, added, load, nonzero_bits, permuted, store

_GROUP_VALUES = 32_000  # the images that are worked on together should stay in the cache
# For each pattern of 8 flags: the order that brings those that are set to the front, and their number.
_FLAGS = np.arange(2**8)[:, None] >> np.arange(8) & 1
_SET_FIRST, _SET_COUNT = table(np.argsort(-_FLAGS, stable=True) @ 16 ** np.arange(8)), table(_FLAGS.sum(1))


class _Images(NamedTuple):
    """The layer's own copy of a block's images, one after another, with zeros around each."""

    size: int
    lines: Array
    """`[lines, LANES]`: where each image's part of a line of the input begins."""
    features: Array
    """`[lines, values]`: where in a block those values lie."""
    starts: Array


class _Patches(NamedTuple):
    """The patch under a filter, cut into pieces that fit the registers."""

    pieces: Array
    """Where each piece starts, from the patch's first value."""
    places: Array
    """Where each of the filters' weights lies when they are cut alike, with zeros to fill the vectors."""
    outputs: int


class _Piece(NamedTuple):
    offsets: tuple[int, ...]
    """Of its vectors in the image, from its start."""
    lanes: int


class SparseBackward:
    def __init__(
        self,
        shape: tuple[int, ...],
        filters: tuple[int, ...],
        padding: tuple[int, int],
        slots: Slots,
        rectified: bool,
        first: bool,
        passes_gradient: bool,
    ) -> None:
        (channels, height, width), (top, left) = shape, padding
        self.slots, self.rectified, self.first, self.passes_gradient = slots, rectified, first, passes_gradient
        self.channels, down = channels, (width + 2 * left) * channels
        # With room for a vector that reaches past the end, and an odd number of cache lines apart.
        starts = np.arange(LANES + 1) * ((height + 2 * top) * down // 16 + 2 | 1) * 16
        lines = (top + np.arange(height if left else 1)) * down + left * channels
        features = np.arange(prod(shape)).reshape(shape).transpose(1, 2, 0) * LANES
        self.group = next((size for size in (8, 4) if size * starts[1] <= _GROUP_VALUES), 2)
        self.images = _Images(
            int(starts[-1]),
            table(lines[:, None] + starts[:-1]).reshape(len(lines), -1),
            table(features).reshape(len(lines), -1),
            table(starts),
        )
        self.patches, self.piece = _cut(filters, down)

    def offsets_of(self, pixels: Array) -> Array:
        """Where patches start, given the numbers of their first pixels in the padded image."""
        return table(pixels * self.channels)

    def __call__(self, x: Array, y: Array, patches: Array, gradient: Array, step: Step, to_weights: Array) -> Array:
        """`patches` holds the offset of the patch that gave each value of `y`."""
        to_x = empty(x.shape if self.passes_gradient else (0, 0, 0), y.dtype)
        kernel = _backward(self.piece, self.group, self.first, self.passes_gradient, y.dtype)
        layer = (self.slots, self.images, self.patches, self.rectified)
        kernel(x, step.starts, step.weights, *layer, y, patches, gradient, to_weights, to_x)
        return to_x


def _cut(filters: tuple[int, ...], down: int) -> tuple[_Patches, _Piece]:
    """An image's lines are `down` values apart."""
    outputs, channels, height, width = filters
    lanes = min(LANES, max(4, 1 << (width * channels - 1).bit_length()))
    across = ceil(width * channels / lanes)  # the vectors in a line of a patch
    shapes = [(rows, columns) for rows in _divisors(height) for columns in _divisors(across) if rows * columns <= SUMS]
    rows, columns = max(shapes, key=prod)
    offsets = np.arange(rows)[:, None] * down + np.arange(columns) * lanes
    pieces = np.arange(0, height, rows)[:, None] * down + np.arange(0, across, columns) * lanes
    packed = np.arange(outputs * pieces.size * offsets.size * lanes).reshape(outputs, *pieces.shape, rows, -1)
    lines = packed.swapaxes(2, 3).reshape(outputs, height, -1)[:, :, : width * channels]
    places = lines.reshape(outputs, height, width, channels).transpose(0, 3, 1, 2)
    return _Patches(table(pieces), table(places), outputs), _Piece(tuple(offsets.ravel().tolist()), lanes)


def _divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]


@helper
def _list_nonzero(
    gradient: Array, patches: Array, begin: int, span: int, starts: Array, group: int, values: Array, offsets: Array
) -> int:
    """Lists a group's gradients that are not zero, and where in the images their patches start. Counts them."""
    images, count = load(starts, 0, (0,), group), 0
    for place in range(begin, begin + span, LANES):
        some = load(gradient, place, (0,), group)
        flags = nonzero_bits(some)
        where, order = added(load(patches, place, (0,), group), images), _SET_FIRST[flags]
        store(values, (count,), (0,), permuted(some, order))
        store(offsets, (count,), (0,), permuted(where, order))
        count += _SET_COUNT[flags]
    return count


@cache
def _backward(piece: _Piece, group: int, first: bool, passes_gradient: bool, dtype: np.dtype) -> Kernel:
    vectors, lanes = piece
    piece_size = len(vectors) * lanes
    packed = tuple(range(0, piece_size, lanes))

    def convolve_backward(
        x: Array, starts: Array, weights: Array, slots: Slots, layout: _Images, cut: _Patches, rectified: bool,
        y: Array, patches: Array, gradient: Array, to_weights: Array, to_x: Array,
    ) -> None:  # fmt: skip
        pieces, places, outputs = cut
        span, packed_size = y.shape[2] // outputs, outputs * len(pieces) * piece_size
        images, to_images = scratch(layout.size, y), scratch(layout.size if passes_gradient else 0, y)
        filters, to_filters = scratch(packed_size, y), scratch(packed_size, y)
        values, offsets = scratch(span + LANES, y), scratch(span + LANES, patches)
        for model in range(len(weights)):
            to_bias = to_weights[model, slots.bias : slots.bias_end]
            to_bias[:], to_filters[:] = 0, 0
            if passes_gradient:
                for weight in range(len(places)):
                    filters[places[weight]] = weights[model, slots.weight + weight]
            for block in range(starts.shape[1]):
                to_y, own_patches = gradient[model, block], patches[model, block]
                activate_backward(to_y, y[model, block], to_bias, rectified)
                if first:
                    _copy_examples(x, starts[model, block], images, layout)
                else:
                    for line in range(len(layout.lines)):
                        transpose(x[model, block], layout.features[line], images, layout.lines[line])
                to_images[:] = 0
                for lane in range(0, LANES, group):
                    group_starts = layout.starts[lane:]
                    for output in range(outputs):
                        begin = output * span + lane
                        count = _list_nonzero(to_y, own_patches, begin, span, group_starts, group, values, offsets)
                        for number in range(len(pieces)):
                            own, shift = (output * len(pieces) + number) * piece_size, pieces[number]
                            sums = load(to_filters, own, packed, lanes)
                            for entry in range(count):
                                sums = add_products(sums, values, entry, (0,), images, shift + offsets[entry], vectors)
                            store(to_filters, (own,), packed, sums)
                            if passes_gradient:
                                taps = load(filters, own, packed, lanes)
                                for entry in range(count):
                                    accumulate(to_images, shift + offsets[entry], vectors, values[entry], taps)
                if passes_gradient:
                    for line in range(len(layout.lines)):
                        transpose(to_images, layout.lines[line], to_x[model, block], layout.features[line])
            for weight in range(len(places)):
                to_weights[model, slots.weight + weight] = to_filters[places[weight]]

    return compile_kernel(convolve_backward, piece, group, first, passes_gradient, dtype)


@helper
def _copy_examples(examples: Array, starts: Array, images: Array, layout: _Images) -> None:
    lines, length = layout.features.shape
    for lane in range(LANES):
        for line in range(lines):
            source, target = np.uint64(starts[lane] + line * length), np.uint64(layout.lines[line, lane])
            for place in range(np.uint64(length)):
                images[target + place] = examples[source + place]
