"""Sparse multiplication fused with top-N selection: no row of a product is ever stored.

Sums run in a fixed order without fastmath, so that results are the same on every processor.
Indexes are unsigned throughout, which spares Numba its check for negative ones.
"""

from collections.abc import Callable
from inspect import isfunction
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

from ....store import model

type Array = NDArray[Any]
NONE = np.uint32(0xFFFF_FFFF)  # fills the end of a short list
LINK = np.dtype([("to", np.uint32), ("weight", np.float32)])  # side by side, for one cache miss

_ONE = np.uint64(1)
_TINY = np.float32(1e-37)
_AHEAD = 6  # rows to fetch ahead of their use: memory, not arithmetic, bounds these loops


# From its source, as an import would give what Cython has made of it.
_scoring: dict[str, Any] = {"__name__": __name__}
_source = Path(model.__file__).with_name("scoring.py")
exec(compile(_source.read_text(), _source, "exec"), _scoring)
for _function in filter(isfunction, _scoring.values()):
    register_jitable(_nrt=False, forceinline=True)(_function)
BARRED, LEAST_BLEND = _scoring["BARRED"], _scoring["LEAST_BLEND"]
add_row, highest, in_order = _scoring["add_row"], _scoring["highest"], _scoring["in_order"]
offer_scored, offer_padding = _scoring["offer_scored"], _scoring["offer_padding"]
item_of, score_of = _scoring["item_of"], _scoring["score_of"]


def _compiled[F: Callable[..., Any]](function: F) -> F:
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
def link_items(
    bounds: Array, items: Array, weights: Array, scale: Array, offsets: Array, links: Array
) -> None:
    """Link some users to the items that they like. The first offset is given."""
    for user in range(len(bounds) - 1):
        place = offsets[user]
        for at in range(bounds[user], bounds[user + 1]):
            if weights[at] > 0:
                link = links[place]
                link["to"], link["weight"] = items[at], weights[at] * scale[items[at]]
                place += 1
        offsets[user + 1] = place


@_compiled
def link_users(
    first_user: int,
    bounds: Array,
    items: Array,
    weights: Array,
    by_length: Array,
    rows: Array,
    ends: Array,
    links: Array,
) -> None:
    """Link the items that have a row back to some users. `ends` says how far each row is filled."""
    for user in range(len(bounds) - 1):
        liked = 0
        for at in range(bounds[user], bounds[user + 1]):
            liked += weights[at] > 0
        for at in range(bounds[user], bounds[user + 1]):
            row = rows[items[at]]
            if weights[at] > 0 and row != NONE:
                link = links[ends[row]]
                link["to"], link["weight"] = first_user + user, weights[at] * by_length[liked - 1]
                ends[row] += 1


@_compiled
def neighbours(
    own: Array,
    rows: Array,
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
        for at in range(starts[rows[row]], starts[rows[row] + 1]):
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
        _take_best(sums, candidates, heap, out_items, out_scores, row)


@_compiled
def recommend(
    offsets: Array,
    items: Array,
    sources: Array,
    weights: Array,
    barred: Array,
    bought: Array,
    repeat: float,
    near_items: Array,
    near_scores: Array,
    likeness: Array,
    prior: Array,
    blend: float,
    ranking: Array,
    groups: Array,
    out_items: Array,
    out_scores: Array,
    padding: Array,
) -> None:
    """Each history's list, in the steps of a server's `Ranker`. Empty arrays don't apply."""
    top, width, grouped = out_items.shape[1], near_items.shape[1], len(groups) > 0
    sums, touched = np.zeros(len(prior), np.float32), np.empty(len(prior) + 1, np.uint32)
    heap = np.empty(top, np.int64)
    for user in range(len(offsets) - 1):
        start, end, found = offsets[user], offsets[user + 1], 0
        for at in range(start, end):
            if barred[at]:
                sums[items[at]] = BARRED
        for at in range(start, end):
            coming = sources[min(at + 2, len(items) - 1)] * width
            for line in range(0, width, 16):
                _prefetch(near_items, coming + line)
                _prefetch(near_scores, coming + line)
            if weights[at] > 0:
                row, scores, count = near_items[sources[at]], near_scores[sources[at]], width
                while count and row[count - 1] == NONE:
                    count -= 1
                found = add_row(sums, touched, found, row, scores, count, weights[at])
        for at in range(found if len(likeness) else 0):
            sums[touched[at]] *= likeness[touched[at]]
        best = highest(sums, touched, found)
        for at in range(start, end if repeat else start):
            if bought[at] > 0:
                weight = np.float32(repeat * best)
                found = add_row(sums, touched, found, items[at:], bought[at:], 1, weight)
        offer_scored(heap, top, sums, touched, found, 1 / best, prior, blend, groups, grouped)
        offer_padding(heap, top, sums, ranking, len(ranking), prior, blend, groups, grouped)
        for at in range(in_order(heap, top)):
            out_items[user, at], out_scores[user, at] = item_of(heap[at]), score_of(heap[at])
            padding[user] += sums[item_of(heap[at])] == 0
        for at in range(found):
            sums[touched[at]] = 0
        for at in range(start, end):
            sums[items[at]] = 0


@_compiled
def pack_histories(
    offsets: Array, items: Array, weights: Array, bought: Array, barred: Array
) -> tuple[Array, Array]:
    """The model's records, and where each ends, in words. Floats come as their bits."""
    words, ends = np.empty(2 * len(offsets) + 5 * len(items) + 1, np.uint32), np.zeros_like(offsets)
    for user in range(len(offsets) - 1):
        head, place = ends[user], ends[user] + 2
        for number, values in enumerate((weights, bought)):
            count = 0
            for at in range(offsets[user], offsets[user + 1]):
                count += values[at] != 0
            for at in range(offsets[user], offsets[user + 1]):
                if values[at]:
                    words[place], words[place + count] = items[at], values[at]
                    place += 1
            words[head + number], place = count, place + count
        for at in range(offsets[user], offsets[user + 1]):
            words[place] = items[at]
            place += barred[at]
        ends[user + 1] = place
    return words, ends


@_compiled
def there_and_back(
    offsets: Array,
    items: Array,
    weights: Array,
    scale: Array,
    rows: Array,
    basis: Array,
    out: Array,
) -> None:
    """Add X'X times the basis to `out`. X is scaled by the roots of its row and column sums."""
    taste = np.empty(basis.shape[1], np.float32)
    for user in range(len(offsets) - 1):
        taste[:], total = 0, np.float32(0)
        for at in range(offsets[user], offsets[user + 1]):
            total += weights[at]
            if rows[items[at]] != NONE:
                weight, row = weights[at] * scale[items[at]], basis[rows[items[at]]]
                for column in range(len(taste)):
                    taste[column] += weight * row[column]
        for at in range(offsets[user], offsets[user + 1]):
            if rows[items[at]] != NONE and total > 0:
                weight, row = weights[at] * scale[items[at]] / total, out[rows[items[at]]]
                for column in range(len(taste)):
                    row[column] += weight * taste[column]


@_compiled
def orthonormalise(basis: Array) -> None:
    """Its columns, by Cholesky's method. One that depends on those before it becomes 0."""
    count = basis.shape[1]
    upper, row = np.zeros((count, count)), np.empty(count)
    for given in basis:
        row[:] = given
        for a in range(count):
            _add_multiple(upper[a], row, row[a], a)
    least = 1e-10 * upper[0, 0]
    for a in range(count):
        upper[a] *= 1 / np.sqrt(upper[a, a]) if upper[a, a] > least else 0
        for b in range(a + 1, count):
            _add_multiple(upper[b], upper[a], -upper[a, b], b)
    for given in basis:
        row[:] = given
        for a in range(count):
            row[a] = row[a] / upper[a, a] if upper[a, a] else 0
            _add_multiple(row, upper[a], -row[a], a + 1)
        given[:] = row


@njit(inline="always")
def _add_multiple(target: Array, source: Array, factor: Any, first: int) -> None:
    for at in range(np.uint64(first), np.uint64(len(target))):
        target[at] += factor * source[at]


@_compiled
def best_of_rows(
    products: Array, items: Array, places: Array, out_items: Array, out_scores: Array
) -> None:
    columns, heap = np.arange(len(items), dtype=np.uint32), np.empty(out_items.shape[1], np.int64)
    for row, place in enumerate(places):
        _take_best(products[row], columns, heap, out_items, out_scores, place)
        for at, column in enumerate(out_items[place]):
            out_items[place, at] = NONE if column == NONE else items[column]


@_compiled
def mix(
    items: Array,
    scores: Array,
    other_items: Array,
    other_scores: Array,
    weight: Any,
    item_count: int,
    out_items: Array,
    out_scores: Array,
) -> None:
    width = items.shape[1]
    sums, touched = np.zeros(item_count, np.float32), np.empty(2 * width + 1, np.uint32)
    heap, totals, others = np.empty(width, np.int64), row_totals(scores), row_totals(other_scores)
    for row in range(len(items)):
        share = weight / (1 + weight) if others[row] else 0.0
        count = np.count_nonzero(items[row] != NONE)
        found = add_row(sums, touched, 0, items[row], scores[row], count, np.float32(1 - share))
        factor = np.float32(share * totals[row] / max(others[row], 1e-30))
        count = np.count_nonzero(other_items[row] != NONE)
        found = add_row(sums, touched, found, other_items[row], other_scores[row], count, factor)
        _take_best(sums, touched[:found], heap, out_items, out_scores, row)


@_compiled
def row_totals(scores: Array) -> Array:
    """NumPy's `sum` adds in an order that depends on the processor."""
    totals = np.zeros(len(scores))
    for row in range(len(scores)):
        for score in scores[row]:
            totals[row] += score
    return totals


@_compiled
def _take_best(
    sums: Array, touched: Array, heap: Array, out_items: Array, out_scores: Array, row: int
) -> None:
    """Write the best sums to `row`, best first and ties by item, and clear them all.

    A positive float's bits sort as it does, so a sum and an item make one integer rank.
    """
    size, floor = out_items.shape[1], _TINY
    heap[:size] = 0
    for at in range(np.uint64(len(touched))):
        item = touched[at]
        total = sums[item]
        sums[item] = 0  # which also makes an item that is listed twice count once
        if total >= floor:
            rank = np.int64(np.float32(total).view(np.int32)) << 32 | np.int64(NONE - item)
            if rank > heap[0]:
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
