"""Sparse multiplication fused with top-N selection: no row of a product is ever stored.

Sums run in a fixed order without fastmath, so that results are the same on every processor.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

Array = NDArray[Any]
NONE = np.uint32(0xFFFF_FFFF)  # fills the end of a short list
_ZERO = np.float32(0)
_TINY = np.float32(1e-30)  # keeps a sum from vanishing, as zero means "not yet touched"
_DIGITS = 10_000.0  # scores keep five significant digits


@njit(cache=True)
def count(items: Array, item_count: int) -> Array:
    """As `np.bincount`, without its copy of the input."""
    counts = np.zeros(item_count, np.int64)
    for item in items:
        counts[item] += 1
    return counts


@njit(cache=True)
def transpose(
    offsets: Array,
    items: Array,
    values: Array,
    by_length: Array,
    rows: Array,
    ends: Array,
    out_users: Array,
    out_values: Array,
) -> None:
    """List the users of the items that have a row. `ends` comes in as the rows' starts."""
    for user in range(len(offsets) - 1):
        discount = by_length[offsets[user + 1] - offsets[user] - 1]
        for at in range(offsets[user], offsets[user + 1]):
            row = rows[items[at]]
            if row != NONE:
                out_users[ends[row]], out_values[ends[row]] = user, values[at] * discount
                ends[row] += 1


@njit(cache=True)
def neighbours(
    own: Array,
    starts: Array,
    users: Array,
    user_values: Array,
    offsets: Array,
    items: Array,
    values: Array,
    scale: Array,
    out_items: Array,
    out_scores: Array,
) -> None:
    """For each item of `own`, the items that its users also have, by scaled co-occurrence."""
    sums, touched = np.zeros(len(scale), np.float32), np.empty(len(scale) + 1, np.uint32)
    for row in range(len(own)):
        count = np.uint32(0)
        sums[own[row]] = -np.inf
        for at in range(starts[row], starts[row + 1]):
            start, end = offsets[users[at]], offsets[users[at] + 1]
            count = _add(sums, touched, count, items[start:end], values[start:end], user_values[at])
        sums[own[row]] = 0
        for item in touched[:count]:
            sums[item] *= scale[item]
        _take_best(sums, touched[:count], out_items[row], out_scores[row])


@njit(cache=True)
def recommend(
    offsets: Array,
    items: Array,
    weights: Array,
    barred: Array,
    near_items: Array,
    near_scores: Array,
    boost: Array,
    prior: Array,
    popular: Array,
    out_items: Array,
    out_scores: Array,
) -> None:
    """For each history: its items' neighbours summed, boosted, scaled to 1, plus the prior."""
    sums, touched = np.zeros(len(boost), np.float32), np.empty(len(boost) + 1, np.uint32)
    for user in range(len(offsets) - 1):
        history = range(offsets[user], offsets[user + 1])
        for at in history:
            if barred[at]:
                sums[items[at]] = -np.inf
        count = np.uint32(0)
        for at in history:
            if weights[at] > 0:
                near = near_items[items[at]]
                if near[-1] == NONE:
                    near = near[: near.argmax()]
                count = _add(sums, touched, count, near, near_scores[items[at]], weights[at])
        # An item with no neighbour here has only its prior, so the most popular few suffice.
        wanted = out_items.shape[1]
        for item in popular:
            if sums[item] == 0:
                touched[count] = item
                count += np.uint32(1)
            wanted -= sums[item] >= 0
            if not wanted:
                break
        highest = _TINY
        for item in touched[:count]:
            highest = max(highest, sums[item] * boost[item])
        unit = np.float32(1) / highest
        for item in touched[:count]:
            sums[item] = sums[item] * boost[item] * unit + prior[item]
        _take_best(sums, touched[:count], out_items[user], out_scores[user])
        for at in history:
            sums[items[at]] = 0


@njit(cache=True)
def round_scores(items: Array, scores: Array) -> None:
    """Shorten the scores, and put in order of item those that this makes equal."""
    for row in range(len(items)):
        for at in range(items.shape[1]):
            item, score, scale = items[row, at], scores[row, at], _DIGITS
            if item == NONE:
                break
            while score * scale < _DIGITS:
                scale *= 10
            score = np.float32(np.rint(score * scale) / scale)
            while at and scores[row, at - 1] == score and items[row, at - 1] > item:
                items[row, at], scores[row, at] = items[row, at - 1], score
                at -= 1
            items[row, at], scores[row, at] = item, score


@njit(inline="always")
def _add(sums: Array, touched: Array, count: Any, items: Array, values: Array, weight: Any) -> Any:
    for at in range(len(items)):
        item = items[at]
        touched[count] = item
        count += np.uint32(sums[item] == 0)  # no branch for the processor to mispredict
        sums[item] += weight * values[at] + _TINY
    return count


@njit(cache=True)
def _take_best(sums: Array, touched: Array, out_items: Array, out_scores: Array) -> None:
    """Move the best positive sums out, best first and ties by item, and clear them all.

    A positive float's bits sort as it does, so a score and an item make one integer rank.
    """
    bits, size = sums.view(np.uint32), len(out_items)
    heap = np.zeros(size, np.int64)
    floor = np.int64(0xFFFF_FFFF)
    for item in touched:
        rank = np.int64(bits[item]) << 32 | np.int64(NONE - item)
        sums[item] = _ZERO
        if rank > floor:
            _replace_least(heap, size, rank)
            floor = max(floor, heap[0])
    out_bits = out_scores.view(np.uint32)
    for at in range(size - 1, -1, -1):
        out_bits[at], out_items[at] = heap[0] >> 32, NONE - (heap[0] & 0xFFFF_FFFF)
        _replace_least(heap, at, heap[at])


@njit(inline="always")
def _replace_least(heap: Array, size: int, rank: Any) -> None:
    at, child = 0, 1
    while child < size:
        child += child + 1 < size and heap[child + 1] < heap[child]
        if heap[child] >= rank:
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = rank
