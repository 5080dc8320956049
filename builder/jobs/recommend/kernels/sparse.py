"""Sparse multiplication fused with top-N selection: no row of a product is ever stored."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.string import memset
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Floats, Longs, Uints, f32, i64, u32

from .....store.model.ranks import NO_ITEM

NONE = np.uint32(NO_ITEM)  # fills the end of a short list
LINK = np.dtype([("to", np.uint32), ("weight", np.float32)])  # side by side, for one cache miss

Link = cython.struct(to=u32, weight=f32)
_TINY = cython.declare(f32, 1e-37)
_AHEAD = cython.declare(i64, 6)  # rows to fetch before their use: memory bounds these loops


def add_up(part: Any, fading: Any, likes: Any, overall: Any, recent: Any) -> None:
    """Add some histories to each item's sums."""
    items = raw.uints(part.item)
    weights = raw.floats(part.weight)
    fadings = raw.floats(fading)
    like_counts = raw.longs(likes)
    overall_sums = raw.doubles(overall)
    recent_sums = raw.doubles(recent)
    for at in range(len(part.item)):
        like_counts[items[at]] += weights[at] > 0
        overall_sums[items[at]] += weights[at]
        recent_sums[items[at]] += weights[at] * fadings[at]


def link_items(part: Any, scale: Any, out_offsets: Any, out_links: Any) -> None:
    """Link some users to the items that they like. The first offset is given."""
    bounds = raw.longs(part.offsets)
    items = raw.uints(part.item)
    weights = raw.floats(part.weight)
    scales = raw.floats(scale)
    offsets = raw.longs(out_offsets)
    links = _links(out_links)
    for user in range(len(part.offsets) - 1):
        place: i64 = offsets[user]
        for at in range(bounds[user], bounds[user + 1]):
            if weights[at] > 0:
                links[place].to = items[at]
                links[place].weight = weights[at] * scales[items[at]]
                place += 1
        offsets[user + 1] = place


def link_users(
    part: Any, first_user: i64, by_length: Any, row_of_item: Any, row_ends: Any, out_links: Any
) -> None:
    """Link the items that have a row back to some users. `row_ends` says how far each is filled."""
    bounds = raw.longs(part.offsets)
    items = raw.uints(part.item)
    weights = raw.floats(part.weight)
    discounts = raw.floats(by_length)
    rows = raw.uints(row_of_item)
    ends = raw.longs(row_ends)
    links = _links(out_links)
    for user in range(len(part.offsets) - 1):
        liked: i64 = 0
        for at in range(bounds[user], bounds[user + 1]):
            liked += weights[at] > 0
        for at in range(bounds[user], bounds[user + 1]):
            row = rows[items[at]]
            if weights[at] > 0 and row != NO_ITEM:
                links[ends[row]].to = first_user + user
                links[ends[row]].weight = weights[at] * discounts[liked - 1]
                ends[row] += 1


def neighbours(own_items: Any, own_rows: Any, links: Any, item_count: i64, out: Any) -> None:
    """For each of `own_items`, the items that its users also have."""
    own = raw.uints(own_items)
    rows = raw.longs(own_rows)
    starts = raw.longs(links.starts)
    to_users = _links(links.to_users)
    offsets = raw.longs(links.offsets)
    to_items = _links(links.to_items)
    last: i64 = len(links.to_users) - 1
    count: i64 = len(own_items)
    best = _Best(item_count, item_count, out)
    sums = best.sums
    touched = best.touched
    with cython.nogil:
        for row in range(count):
            found: i64 = 0
            for at in range(starts[rows[row]], starts[rows[row] + 1]):
                raw.prefetch_line(offsets + to_users[min(at + 2 * _AHEAD, last)].to)
                coming = offsets + to_users[min(at + _AHEAD, last)].to
                raw.prefetch(to_items + coming[0], min(8 * (coming[1] - coming[0]), 768))
                weight: f32 = to_users[at].weight
                theirs = to_items + offsets[to_users[at].to]
                size: i64 = offsets[to_users[at].to + 1] - offsets[to_users[at].to]
                _add_links(sums, theirs, size, weight)
                if found + size < item_count:
                    for place in range(size):
                        touched[found + place] = theirs[place].to
                found += size
            sums[own[row]] = 0
            if found < item_count:
                best.take_touched(found, row)
            else:
                best.take_of_all(sums, item_count, row)
                memset(sums, 0, 4 * item_count)


def best_of_rows(products: Any, item_of_column: Any, out_rows: Any, out: Any) -> None:
    """The highest of each row of a dense matrix."""
    cells = raw.floats(products)
    items = raw.uints(item_of_column)
    rows = raw.longs(out_rows)
    count: i64 = len(out_rows)
    columns: i64 = len(item_of_column)
    best = _Best(0, 0, out)
    with cython.nogil:
        for row in range(count):
            best.take_of_all(cells + row * columns, columns, rows[row])
            taken = best.items + rows[row] * best.width
            for at in range(best.width):
                if taken[at] != NO_ITEM:
                    taken[at] = items[taken[at]]


def mix(near: Any, other: Any, other_weight: f32, item_count: i64, out: Any) -> None:
    """The other's scores come to `other_weight` times the first's, and the row to what it did."""
    items = raw.uints(near.items)
    scores = raw.floats(near.scores)
    other_items = raw.uints(other.items)
    other_scores = raw.floats(other.scores)
    count: i64 = len(near.items)
    width: i64 = near.items.shape[1]
    if not near.items.shape == other.items.shape == out.items.shape:
        raise ValueError("the lists differ in shape")
    best = _Best(item_count, 2 * width, out)
    weight: cython.double = other_weight
    with cython.nogil:
        for row in range(count):
            at = row * width
            other_total = _total(other_scores + at, width)
            share: cython.double = weight / (1 + weight) if other_total else 0
            factor = share * _total(scores + at, width) / max(other_total, 1e-30)
            found: i64 = best.add(items + at, scores + at, 1 - share, 0)
            found = best.add(other_items + at, other_scores + at, factor, found)
            best.take_touched(found, row)


def row_totals(scores: Any) -> Any:
    """NumPy's `sum` adds in an order that depends on the processor."""
    result = np.empty(len(scores))
    totals = raw.doubles(result)
    cells = raw.floats(scores)
    width: i64 = scores.shape[1]
    for row in range(len(scores)):
        totals[row] = _total(cells + row * width, width)
    return result


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _add_links(sums: Floats, links: cython.pointer[Link], count: i64, weight: f32) -> cython.void:
    """Four at a time, for the reason that `store/model/scores.py` gives."""
    for at in range(0, count - 3, 4):
        a, b, c, d = links[at].to, links[at + 1].to, links[at + 2].to, links[at + 3].to
        sums[a] += weight * links[at].weight
        sums[b] += weight * links[at + 1].weight
        sums[c] += weight * links[at + 2].weight
        sums[d] += weight * links[at + 3].weight
    for at in range(count - count % 4, count):
        sums[links[at].to] += weight * links[at].weight


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _total(scores: Floats, count: i64) -> cython.double:
    total: cython.double = 0
    for at in range(count):
        total += scores[at]
    return total


@cython.cfunc
def _links(array: Any) -> cython.pointer[Link]:
    if array.dtype != LINK:
        raise TypeError("an array has the wrong type")
    return cython.cast(cython.pointer[Link], raw.address(array))


@cython.cclass
class _Best:
    """Writes the best sums to a row of lists, best first and ties by item.

    A positive float's bits sort as it does, so a sum and an item make one integer to compare.
    """

    sums: Floats
    touched: Uints
    items: Uints
    width: i64
    _scores: Floats
    _heap: Longs
    _floor: f32
    _arrays: tuple[Any, ...]

    def __init__(self, item_count: i64, most_touched: i64, out: Any) -> None:
        self.width = out.items.shape[1]
        self.items = raw.uints(out.items)
        self._scores = raw.floats(out.scores)
        self._arrays = (
            np.zeros(item_count, np.float32),
            np.empty(most_touched, np.uint32),
            np.zeros(self.width, np.int64),
        )
        self.sums = raw.floats(self._arrays[0])
        self.touched = raw.uints(self._arrays[1])
        self._heap = raw.longs(self._arrays[2])
        self._floor = _TINY

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def add(self, items: Uints, scores: Floats, weight: f32, found: i64) -> i64:
        """A row as long as those of the lists. Say how many are touched after it."""
        for at in range(self.width):
            if items[at] != NO_ITEM:
                self.sums[items[at]] += weight * scores[at]
                self.touched[found] = items[at]
                found += 1
        return found

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def take_touched(self, count: i64, row: i64) -> cython.void:
        sums = self.sums
        touched = self.touched
        for at in range(count):
            item = touched[at]
            total: f32 = sums[item]
            sums[item] = 0  # which also makes an item that is listed twice count once
            if total >= self._floor:
                self._offer(total, item)
        self._write(row)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def take_of_all(self, sums: Floats, count: i64, row: i64) -> cython.void:
        """It leaves the sums as they are."""
        for start in range(0, count, 32):
            end = min(start + 32, count)
            floor: f32 = self._floor
            passing: cython.int = 0  # a count needs no branch, so it takes many sums at once
            for item in range(start, end):
                passing += sums[item] >= floor
            if passing:
                for item in range(start, end):
                    if sums[item] >= floor:
                        self._offer(sums[item], item)
        self._write(row)

    @cython.cfunc
    @cython.final
    @cython.nogil
    @cython.exceptval(check=False)
    def _offer(self, total: f32, item: u32) -> cython.void:
        rank: i64 = cython.cast(i64, raw.bits_of(total)) << 32 | cython.cast(u32, ~item)
        if rank > self._heap[0]:
            _sink(self._heap, self.width, 0, rank)
            self._floor = max(self._floor, raw.float_of(self._heap[0] >> 32))

    @cython.cfunc
    @cython.final
    @cython.nogil
    @cython.exceptval(check=False)
    def _write(self, row: i64) -> cython.void:
        _sort_heap(self._heap, self.width)
        for at in range(self.width):
            self.items[row * self.width + at] = ~cython.cast(u32, self._heap[at])
            self._scores[row * self.width + at] = raw.float_of(self._heap[at] >> 32)
            self._heap[at] = 0
        self._floor = _TINY


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _sink(heap: Longs, size: i64, at: i64, rank: i64) -> cython.void:
    """Put `rank` in the place of a lesser one. A heap has its least first."""
    child: i64 = 2 * at + 1
    while child < size:
        child += heap[min(child + 1, size - 1)] < heap[child]
        if heap[child] >= rank:
            break
        heap[at] = heap[child]
        at = child
        child = 2 * at + 1
    heap[at] = rank


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _sort_heap(heap: Longs, size: i64) -> cython.void:
    """Best first."""
    for at in range(size - 1, -1, -1):
        least = heap[0]
        _sink(heap, at, 0, heap[at])
        heap[at] = least
