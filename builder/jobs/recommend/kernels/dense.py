"""The steps of a subspace iteration, whose basis has a row for each item."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import sqrt
from cython.cimports.libc.string import memset
from cython.cimports.nightkv.builder.jobs.recommend.kernels.vectors import add_doubles, add_floats
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Doubles, Floats, f32, i64

from .....store.model.ranks import NO_ITEM

_AHEAD = cython.declare(i64, 4)  # rows of the basis to fetch before their use


def gram_times_basis(part: Any, scale: Any, row_of_item: Any, basis: Any, out: Any) -> None:
    """Add X'X times the basis to `out`. X is scaled by the roots of its row and column sums."""
    offsets = raw.longs(part.offsets)
    items = raw.uints(part.item)
    weights = raw.floats(part.weight)
    scales = raw.floats(scale)
    rows = raw.uints(row_of_item)
    given = raw.floats(basis)
    result = raw.floats(out)
    users: i64 = len(part.offsets) - 1
    last: i64 = len(part.item) - 1
    width: i64 = basis.shape[1]
    memory = np.empty(width, np.float32)
    taste = raw.floats(memory)
    with cython.nogil:
        for user in range(users):
            memset(taste, 0, 4 * width)
            total: f32 = 0
            for at in range(offsets[user], offsets[user + 1]):
                raw.prefetch(given + width * rows[items[min(at + _AHEAD, last)]], 4 * width - 1)
                total += weights[at]
                row = rows[items[at]]
                if row != NO_ITEM:
                    raw.prefetch(result + width * row, 4 * width - 1)
                    add_floats(taste, given + width * row, weights[at] * scales[items[at]], width)
            for at in range(offsets[user], offsets[user + 1]):
                row = rows[items[at]]
                if row != NO_ITEM and total > 0:
                    weight: f32 = weights[at] * scales[items[at]] / total
                    add_floats(result + width * row, taste, weight, width)


def orthonormalise(basis: Any) -> None:
    """Its columns, by Cholesky's method. One that depends on those before it becomes 0."""
    cells = raw.floats(basis)
    count: i64 = len(basis)
    width: i64 = basis.shape[1]
    memory = np.zeros((width + 1, width))
    upper = raw.doubles(memory)
    row = upper + width * width
    with cython.nogil:
        for number in range(count):
            _widen(cells + number * width, row, width)
            for a in range(width):
                add_doubles(upper + a * width + a, row + a, row[a], width - a)
        _factorise(upper, width)
        for number in range(count):
            _widen(cells + number * width, row, width)
            for a in range(width):
                diagonal = upper + a * width + a
                row[a] = row[a] / diagonal[0] if diagonal[0] else 0
                add_doubles(row + a + 1, diagonal + 1, -row[a], width - a - 1)
                cells[number * width + a] = row[a]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _factorise(upper: Doubles, width: i64) -> cython.void:
    least = 1e-10 * upper[0]
    for a in range(width):
        row = upper + a * width
        factor: cython.double = 1 / sqrt(row[a]) if row[a] > least else 0
        for b in range(width):
            row[b] *= factor
        for b in range(a + 1, width):
            add_doubles(upper + b * width + b, row + b, -row[b], width - b)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _widen(source: Floats, target: Doubles, width: i64) -> cython.void:
    for at in range(width):
        target[at] = source[at]
