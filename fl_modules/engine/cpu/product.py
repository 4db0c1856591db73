"""One matrix product for every dense computation, convolution included. Tables say where its operands lie."""

from math import ceil
from typing import NamedTuple

import numpy as np

from .jit import LANES, SUMS, Array, helper, round_up, table
from .pooling import WINDOW
from .tiles import add_products, entries, largest, store, zeros


class Product(NamedTuple):
    """For each row r and column c, `out[out_rows[r] + out_columns[c]]` is the sum over the terms t of

        left[left_rows[r] + left_terms[t]] × right[right_terms[t] + right_columns[c]]

    An entry of `left` is a number, and one of `right` or `out` is a vector. The terms are added in their order, so the
    result does not depend on the tile, on the vectors' length or on where anything lies in memory.
    """

    left_rows: Array
    left_terms: Array
    right_terms: Array
    right_columns: Array
    out_rows: Array
    out_columns: Array


class Tiling(NamedTuple):
    """The part of the result that is summed in registers at a time."""

    rows: int
    columns: int
    lanes: int


def tiled(product: Product, lanes: int = LANES, pooled: bool = False) -> tuple[Product, Tiling]:
    """Picks the tile, and fills the last ones up by repeating the last row and column."""
    rows, columns = len(product.left_rows), len(product.right_columns)
    widths = [WINDOW] if pooled else [2, 4]
    tilings = [Tiling(height, width, lanes) for width in widths for height in range(2, min(6, SUMS // width) + 1)]

    def cycles(tile: Tiling) -> float:
        # A term takes its multiplications or its loads, two a cycle, and at least a multiplication's latency.
        each = max(tile.rows * tile.columns / 2, (tile.rows + tile.columns + 2) / 2, 4) + 1
        each += tile.columns / 10  # vectors come from a slower cache than numbers do
        return ceil(rows / tile.rows) * ceil(columns / tile.columns) * each

    def filled(offsets: Array, multiple: int) -> Array:
        return table(np.pad(offsets, (0, round_up(len(offsets), multiple) - len(offsets)), "edge"))

    tile = min(tilings, key=cycles)
    whole = Product(
        filled(product.left_rows, tile.rows),
        table(product.left_terms),
        table(product.right_terms),
        filled(product.right_columns, tile.columns),
        filled(product.out_rows, tile.rows),
        filled(product.out_columns, tile.columns),
    )
    return whole, tile


@helper
def multiply(
    left: Array, right: Array, out: Array, product: Product, rows: int, columns: int, lanes: int,
    pooling: tuple[Array, Array] | None,
) -> None:  # fmt: skip
    """With `pooling`, only the largest column of each tile is kept, in the first's place.

    It holds a label for each column, and an array like `out` for the winners' labels, which may be empty.
    """
    left_rows, left_terms, right_terms, right_columns, out_rows, out_columns = product
    for column in range(0, len(right_columns), columns):
        vectors = entries(right_columns, column, columns)
        for row in range(0, len(left_rows), rows):
            numbers, places = entries(left_rows, row, rows), entries(out_rows, row, rows)
            sums = zeros(out, numbers, vectors, lanes)
            for term in range(len(left_terms)):
                sums = add_products(sums, left, left_terms[term], numbers, right, right_terms[term], vectors)
            if pooling is None:
                store(out, places, entries(out_columns, column, columns), sums)
            else:
                labels, winners = pooling
                values, won = largest(sums, entries(labels, column, columns))
                store(out, places, entries(out_columns, column, 1), values)
                if len(winners):
                    store(winners, places, entries(out_columns, column, 1), won)
