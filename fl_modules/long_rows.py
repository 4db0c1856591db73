"""CPU kernels for a few long rows of float32, a shape on which BLAS and NumPy's sort are several times slower."""

from functools import cache

import numpy as np
from numba import njit

# Columns at a time, such that some twenty rows of them stay in the first or the second level of the cache.
_SORT_TILE, _GRAM_TILE = 256, 1024


def sort_columns(rows: np.ndarray) -> np.ndarray:
    """The rows must hold no NaN. A sorting network treats all columns alike, so it sorts many at once."""
    return _apply_network(np.ascontiguousarray(rows), _sorting_network(len(rows)))


def gram(rows: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Inner products of the rows less the origin. Tiles multiply in float32, and add in float64."""
    lower = np.tril(_lower_gram(np.ascontiguousarray(rows), np.ascontiguousarray(origin)))
    return lower + np.tril(lower, -1).T


@cache
def _sorting_network(n: int) -> np.ndarray:
    """Batcher's odd-even merge sort: the pairs of places to put in order, one pair after another."""
    pairs = []
    for level in range((n - 1).bit_length()):
        run = 1 << level  # sorted runs of this length are merged, two at a time
        for gap in (run >> halvings for halvings in range(level + 1)):
            places = (i for start in range(gap % run, n, 2 * gap) for i in range(start, min(start + gap, n - gap)))
            pairs += [(i, i + gap) for i in places if i // (2 * run) == (i + gap) // (2 * run)]
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)


@njit(cache=True)
def _apply_network(rows: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    n, width = rows.shape
    ordered = np.empty_like(rows)
    # A pair goes to two spare lines of the tile. In place it would compile to masked stores, four times slower.
    tile, lines = np.zeros((n + 2, _SORT_TILE), rows.dtype), np.arange(n + 2)
    for start in range(0, width, _SORT_TILE):
        stop = min(start + _SORT_TILE, width)
        for i in range(n):
            _copy(rows[i, start:stop], tile[lines[i]], stop - start)
        for i, j in pairs:
            first, second, low, high = lines[i], lines[j], lines[n], lines[n + 1]
            for column in range(_SORT_TILE):
                a, b = tile[first, column], tile[second, column]
                tile[low, column], tile[high, column] = min(a, b), max(a, b)
            lines[i], lines[j], lines[n], lines[n + 1] = low, high, first, second
        for i in range(n):
            _copy(tile[lines[i]], ordered[i, start:stop], stop - start)
    return ordered


@njit
def _copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for column in range(count):  # Numba does not vectorise the assignment of a slice
        target[column] = source[column]


@njit(cache=True, fastmath={"reassoc", "contract"})  # sums in vectors, whose order is fixed when it is compiled
def _lower_gram(rows: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Each row meets four others at once, which saves loads. So some entries above the diagonal are filled too."""
    n, width = rows.shape
    tile, products = np.zeros((n + 3, _GRAM_TILE), rows.dtype), np.zeros((n, n + 3))
    for start in range(0, width, _GRAM_TILE):
        centre = origin[start : start + _GRAM_TILE]
        for i in range(n):
            row = rows[i, start : start + _GRAM_TILE]
            for column in range(len(row)):
                tile[i, column] = row[column] - centre[column]
            for j in range(0, i + 1, 4):
                a = b = c = d = np.float32(0)
                for column in range(len(row)):
                    a += tile[i, column] * tile[j, column]
                    b += tile[i, column] * tile[j + 1, column]
                    c += tile[i, column] * tile[j + 2, column]
                    d += tile[i, column] * tile[j + 3, column]
                for offset, product in enumerate((a, b, c, d)):
                    products[i, j + offset] += product
    return products[:, :n]
