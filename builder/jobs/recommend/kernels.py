"""Sparse multiplication fused with top-N selection: no row of a product is ever stored.

Sums run in a fixed order without fastmath, so that results are the same on every processor.
Indexes are unsigned throughout, which spares Numba its check for negative ones.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from .histories import MAX_ITEMS

Array = NDArray[Any]
NONE = np.uint32(0xFFFF_FFFF)  # fills the end of a short list
LINK = np.dtype([("to", np.uint32), ("weight", np.float32)])  # side by side, for one cache miss

_ONE = np.uint64(1)
_TINY = np.float32(1e-37)  # marks a candidate that has no score of its own
_LEAST = np.float32(1e-16)  # a best sum below this is not scaled all the way up
_AHEAD = 6  # rows to fetch ahead of their use: memory, not arithmetic, bounds these loops
_DIGITS = 10_000.0  # scores keep five significant digits

F = TypeVar("F", bound=Callable[..., Any])


def _compiled(function: F) -> F:
    try:
        return njit(cache=True, nogil=True)(function)  # type: ignore[return-value]
    except RuntimeError:  # Numba has nowhere to write, so each build compiles anew
        return njit(nogil=True)(function)  # type: ignore[return-value]


@_compiled
def add_up(
    items: Array, weights: Array, fading: Array, likes: Array, overall: Array, recent: Array
) -> None:
    for at, item in enumerate(items):
        likes[item] += weights[at] > 0
        overall[item] += weights[at]
        recent[item] += weights[at] * fading[at]


@_compiled
def link(
    first_user: int,
    bounds: Array,
    items: Array,
    weights: Array,
    by_length: Array,
    scale: Array,
    rows: Array,
    ends: Array,
    to_users: Array,
    offsets: Array,
    to_items: Array,
) -> None:
    """Link some users to the items that they like, and the items that have a row back to them.

    `ends` says how far each row is filled.
    """
    for number in range(len(bounds) - 1):
        user = first_user + number
        liked = 0
        for at in range(bounds[number], bounds[number + 1]):
            liked += weights[at] > 0
        place = offsets[user]
        offsets[user + 1] = place + liked
        for at in range(bounds[number], bounds[number + 1]):
            item, weight = items[at], weights[at]
            if weight > 0:
                onward = to_items[place]
                onward["to"], onward["weight"] = item, weight * scale[item]
                place += 1
                row = rows[item]
                if row != NONE:
                    back = to_users[ends[row]]
                    back["to"], back["weight"] = user, weight * by_length[liked - 1]
                    ends[row] += 1


@_compiled
def neighbours(
    own: Array,
    starts: Array,
    to_users: Array,
    offsets: Array,
    to_items: Array,
    item_count: int,
    out_items: Array,
    out_scores: Array,
) -> None:
    """For each item of `own`, the items that its users also have."""
    sums, touched = np.zeros(item_count, np.float32), np.empty(item_count, np.uint32)
    everything = np.arange(item_count, dtype=np.uint32)
    heap, last = np.empty(out_items.shape[1], np.int64), len(to_users) - 1
    for row in range(len(own)):
        found = np.uint64(0)
        for at in range(starts[row], starts[row + 1]):
            _prefetch(offsets, to_users[min(at + 2 * _AHEAD, last)].to)
            coming = offsets[to_users[min(at + _AHEAD, last)].to]
            for line in range(0, 64, 8):
                _prefetch(to_items, coming + line)
            user, weight = to_users[at].to, to_users[at].weight
            start, end = np.uint64(offsets[user]), np.uint64(offsets[user + _ONE])
            for place in range(start, end):
                sums[to_items[place].to] += weight * to_items[place].weight
            if found + end - start < item_count:
                for place in range(start, end):
                    touched[found + place - start] = to_items[place].to
            found += end - start
        sums[own[row]] = 0
        candidates = touched[:found] if found < item_count else everything
        _take_best(
            sums, candidates, np.float32(1), None, np.float32(0), heap, out_items, out_scores, row
        )


@_compiled
def recommend(
    offsets: Array,
    items: Array,
    sources: Array,
    weights: Array,
    barred: Array,
    near_items: Array,
    near_scores: Array,
    prior: Array,
    popular: Array,
    out_items: Array,
    out_scores: Array,
) -> None:
    """For each history: its items' neighbours summed, scaled so the best is 1, plus the prior."""
    top, width = out_items.shape[1], near_items.shape[1]
    sums, heap = np.zeros(len(prior), np.float32), np.empty(top, np.int64)
    most_prior = prior.max()
    touched = np.empty(MAX_ITEMS * width + top, np.uint32)
    for user in range(len(offsets) - 1):
        start, end = offsets[user], offsets[user + 1]
        for at in range(start, end):
            if barred[at]:
                sums[items[at]] = -np.inf
        found, highest = np.uint64(0), np.int32(0)  # as bits, which compare as the floats do
        for at in range(start, end):
            coming = sources[min(at + 2, len(items) - 1)] * width
            for line in range(0, width, 16):
                _prefetch(near_items, coming + line)
                _prefetch(near_scores, coming + line)
            source, weight = sources[at], weights[at]
            for place in range(np.uint64(width if weight > 0 else 0)):
                item = near_items[source, place]
                if item == NONE:
                    break
                total = sums[item] + weight * near_scores[source, place]
                sums[item], highest = total, max(highest, np.float32(total).view(np.int32))
                touched[found] = item
                found += _ONE
        # An item with no neighbour here has only its prior, so the most popular few suffice.
        wanted = found + np.uint64(top)
        for item in popular:
            if sums[item] >= 0:
                sums[item] += _TINY
                touched[found] = item
                found += _ONE
                if found == wanted:
                    break
        unit = np.float32(1) / max(_LEAST, np.int32(highest).view(np.float32))
        _take_best(
            sums, touched[:found], unit, prior, most_prior, heap, out_items, out_scores, user
        )
        for at in range(start, end):
            sums[items[at]] = 0


@_compiled
def row_totals(scores: Array) -> Array:
    """NumPy's `sum` adds in an order that depends on the processor."""
    totals = np.zeros(len(scores))
    for row in range(len(scores)):
        for score in scores[row]:
            totals[row] += score
    return totals


@_compiled
def round_scores(items: Array, scores: Array) -> None:
    """Shorten the scores, and put in order of item those that this makes equal."""
    for row in range(len(items)):
        scale = _DIGITS
        for at in range(items.shape[1]):
            item, score = items[row, at], scores[row, at]
            if item == NONE:
                break
            while score * scale < _DIGITS:
                scale *= 10
            score = np.float32(np.rint(score * scale) / scale)
            while at and scores[row, at - 1] == score and items[row, at - 1] > item:
                items[row, at], scores[row, at] = items[row, at - 1], score
                at -= 1
            items[row, at], scores[row, at] = item, score


@_compiled
def _take_best(
    sums: Array,
    touched: Array,
    unit: Any,
    prior: Array | None,
    most_prior: Any,
    heap: Array,
    out_items: Array,
    out_scores: Array,
    row: int,
) -> None:
    """Write the best scores to `row`, best first and ties by item, and clear all the sums.

    A positive float's bits sort as it does, so a score and an item make one integer rank.
    """
    size, floor = out_items.shape[1], _TINY
    heap[:size] = 0
    for at in range(np.uint64(len(touched))):
        item = touched[at]
        total = sums[item]
        sums[item] = 0  # which also makes an item that is listed twice count once
        if total * unit + most_prior >= floor:
            score = total
            if prior is not None:  # a product, as a branch here would often be mispredicted
                score = total * unit + prior[item] * np.float32(total > 0)
            rank = np.int64(np.float32(score).view(np.int32)) << 32 | np.int64(NONE - item)
            if rank > max(heap[0], 0xFFFF_FFFF):
                _replace_least(heap, size, rank)
                floor = max(floor, np.int32(heap[0] >> 32).view(np.float32))
    for at in range(size - 1, -1, -1):
        out_items[row, at] = NONE - (heap[0] & 0xFFFF_FFFF)
        out_scores[row, at] = np.int32(heap[0] >> 32).view(np.float32)
        _replace_least(heap, at, heap[at])


@njit(inline="always")
def _replace_least(heap: Array, size: int, rank: Any) -> None:
    at, child, last = np.uint64(0), _ONE, np.uint64(max(1, size) - 1)
    while child <= last:
        child += np.uint64(heap[min(child + _ONE, last)] < heap[child])
        if heap[child] >= rank:
            break
        heap[at] = heap[child]
        at, child = child, child + child + _ONE
    heap[at] = rank


def _emit_prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask the processor for an array's element ahead of time. Any index is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        place = context.cast(builder, arguments[1], index, types.intp)
        address = builder.bitcast(builder.gep(data, [place]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # read, keep, data

    return types.void(array, index), generate


_prefetch: Any = intrinsic(_emit_prefetch)
