"""One list in the making. The server and the builder both score with this.

Sums are of float32 and in a fixed order, so that they are the same on every processor. No method
checks its items' numbers, and none needs the GIL.

The hot loops read four items before they store anything. On a processor that guards against
speculation, as those of clouds do, a load waits until it knows where each earlier store goes.
"""

import mmap

import cython
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, Floats, Longs, Uints, f32, i64, u32

from .ranks import item_of, rank_of, score_of

_BARRED = cython.declare(f32, -1e38)
_TINY = cython.declare(cython.double, 1.5e-45)  # the least float32 above 0
_FOUND_AN_ITEM = cython.declare(i64, 4)  # room for repeats
_LEAST_SUM = cython.declare(cython.double, 1e-16)
# Even with no blend, this much popularity orders the items that pad a list.
_LEAST_BLEND = cython.declare(cython.double, 1e-6)
_ROUNDING = cython.declare(cython.double, 0.9999)  # a score this much lower may have the same rank


def zeros(size: int) -> mmap.mmap:
    """The kernel supplies these page by page, as they are touched."""
    return mmap.mmap(-1, size + 8, flags=mmap.MAP_PRIVATE)


@cython.cclass
class Scores:
    """Bar items, add rows, `rescale`, `rank`, and `clear`. It is for one thread at a time."""

    # By item, and for the owner to set.
    prior: Floats
    likeness: Floats
    groups: Uints  # or NULL

    sums: Floats  # 0 until a row adds to it, and below 0 if the item is barred
    best: cython.double  # the sum that counts as 1
    ranks: Longs
    _ranked: i64
    _highest: f32
    _items: i64
    _barred: Uints
    _barred_count: i64

    # The items of the rows so far. To keep out repeats would cost more than to pass them over.
    _found: Uints
    _found_count: i64
    _found_sums: Floats  # where `_collect` moves their sums to. That of a repeat is 0
    _is_collected: cython.bint
    _column_maxima: Floats
    _column_order: Uints
    _memory: list[mmap.mmap]

    def __init__(self, items: i64, longest: i64) -> None:
        self._items = items
        self._memory = []
        self.sums = cython.cast(Floats, self._allocate(4 * items))
        self.ranks = cython.cast(Longs, self._allocate(8 * longest))
        self._barred = cython.cast(Uints, self._allocate(4 * items))
        self._found = cython.cast(Uints, self._allocate(4 * _FOUND_AN_ITEM * items))
        self._found_sums = cython.cast(Floats, self._allocate(4 * _FOUND_AN_ITEM * items))
        self._column_maxima = cython.cast(Floats, self._allocate(4 * _columns_for(longest)))
        self._column_order = cython.cast(Uints, self._allocate(4 * _columns_for(longest)))
        self.best = 1

    @cython.cfunc
    def _allocate(self, size: i64) -> Bytes:
        memory = zeros(size)
        self._memory.append(memory)
        return raw.address(memory)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def bar(self, item: u32) -> cython.void:
        if self.sums[item] >= 0 and self._barred_count < self._items:
            self.sums[item] = _BARRED
            self._barred[self._barred_count] = item
            self._barred_count += 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def add_row(self, items: Uints, scores: Floats, count: i64, weight: f32) -> cython.void:
        """One item's neighbours, say. They are no more than there are items, and score above 0."""
        if self._found_count + count > _FOUND_AN_ITEM * self._items:
            self._drop_repeats()
        memcpy(self._found + self._found_count, items, 4 * count)
        self._found_count += count

        sums = self.sums
        highest: f32 = self._highest
        for at in range(0, count - 3, 4):
            a, b, c, d = items[at], items[at + 1], items[at + 2], items[at + 3]
            sums[a] += weight * scores[at]
            sums[b] += weight * scores[at + 1]
            sums[c] += weight * scores[at + 2]
            sums[d] += weight * scores[at + 3]
            highest = max(highest, max(max(sums[a], sums[b]), max(sums[c], sums[d])))
        for at in range(count - count % 4, count):
            sums[items[at]] += weight * scores[at]
            highest = max(highest, sums[items[at]])
        self._highest = highest

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def take_out_fashion(self) -> cython.void:
        """Make the only row's items similar ones, which are no mere bestsellers."""
        self._highest = 0
        for at in range(self._found_count):
            item = self._found[at]
            self.sums[item] *= self.likeness[item]
            self._highest = max(self._highest, self.sums[item])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def rescale(self) -> cython.void:
        """Make the best sum so far count as 1. What a request filters out changes no score."""
        self.best = max(_LEAST_SUM, cython.cast(cython.double, self._highest))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def keep_only(self, allowed: Bytes) -> cython.void:
        """`allowed` has a flag for each item."""
        sums = self.sums
        found = self._found
        kept: i64 = 0
        for at in range(self._found_count):
            item = found[at]
            found[kept] = item
            kept += allowed[item]
            sums[item] *= allowed[item]
        self._found_count = kept

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def rank(self, size: i64, blend: cython.double, padding: Uints, count: i64) -> i64:
        """Put the best in `ranks`, in order, and say how many there are.

        `blend` is the weight of popularity. `padding` has `count` items, most popular first.
        """
        if size < 1:
            return 0
        blend = max(blend, _LEAST_BLEND)
        self._ranked = 0
        self._collect()
        self._offer_scored(size, blend)
        self._offer_padding(size, blend, padding, count)
        return self._ranked

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_padding(self, rank: i64) -> cython.bint:
        return not self._is_collected and self.sums[item_of(rank)] == 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def clear(self) -> cython.void:
        """All but `ranks`."""
        if not self._is_collected:
            self._collect()
        for at in range(self._barred_count):
            self.sums[self._barred[at]] = 0
        self._is_collected = False
        self._found_count = 0
        self._barred_count = 0
        self._highest = 0
        self.best = 1

    @cython.cfunc
    @cython.final
    @cython.nogil
    @cython.exceptval(check=False)
    def _collect(self) -> cython.void:
        """Move the sums side by side, where they are many times quicker to search."""
        _move_sums(self.sums, self._found, self._found_count, self._found_sums)
        self._is_collected = True

    @cython.cfunc
    @cython.final
    @cython.nogil
    @cython.exceptval(check=False)
    def _drop_repeats(self) -> cython.void:
        """It leaves the sums in `sums`, wherever they were."""
        if not self._is_collected:
            self._collect()
        sums = self.sums
        found = self._found
        found_sums = self._found_sums
        kept: i64 = 0
        for at in range(self._found_count):
            item = found[at]
            sums[item] += found_sums[at]
            found[kept] = item
            kept += found_sums[at] != 0
        self._found_count = kept
        self._is_collected = False

    @cython.cfunc
    @cython.final
    @cython.nogil
    @cython.exceptval(check=False)
    def _offer_scored(self, size: i64, blend: cython.double) -> cython.void:
        """The sums are read as a table, whose columns are taken by their maxima, highest first.

        So most are passed over, and the entries come nearly in order.
        """
        columns = _columns_for(size)
        maxima = self._column_maxima
        order = self._column_order
        sums = self._found_sums
        found: i64 = self._found_count
        _find_maxima(sums, found, maxima, columns)
        reached = _sort_roughly(maxima, columns, self._highest, order, size)

        unit = 1 / self.best
        # A lower score can't get in. With groups, any number of the best may be variants.
        floor: cython.double = 0 if self.groups else _ROUNDING * unit * reached
        least_sum: f32 = self._least_sum(floor, blend)
        for place in range(columns):
            at: i64 = order[place]
            if maxima[at] < least_sum:
                continue
            while at < found:
                if sums[at] >= least_sum:
                    item = self._found[at]
                    score = sums[at] * unit + blend * self.prior[item]
                    if score >= floor:
                        self._offer(size, rank_of(score, item))
                        if self._ranked == size:
                            floor = max(floor, self._floor(size))
                            least_sum = self._least_sum(floor, blend)
                at += columns

    @cython.cfunc
    @cython.final
    @cython.nogil
    @cython.exceptval(check=False)
    def _floor(self, size: i64) -> cython.double:
        """A lower score is behind all of a list that is full."""
        return _ROUNDING * score_of(self.ranks[size - 1]) if self._ranked == size else 0

    @cython.cfunc
    @cython.final
    @cython.nogil
    @cython.exceptval(check=False)
    def _least_sum(self, floor: cython.double, blend: cython.double) -> f32:
        """Of an item that could reach this score, if it were the most popular."""
        return max(_TINY, _ROUNDING * (floor - blend) * self.best)

    @cython.cfunc
    @cython.final
    @cython.nogil
    @cython.exceptval(check=False)
    def _offer_padding(
        self, size: i64, blend: cython.double, padding: Uints, count: i64
    ) -> cython.void:
        floor = self._floor(size)
        for at in range(count):
            item = padding[at]
            score = blend * self.prior[item]
            if score < floor:
                break
            if self._is_collected:
                self._drop_repeats()
            if self.sums[item] == 0:
                rank = rank_of(score, item)
                if self._ranked == size and rank < self.ranks[size - 1]:
                    break
                self._offer(size, rank)

    @cython.cfunc
    @cython.final
    @cython.nogil
    @cython.exceptval(check=False)
    def _offer(self, size: i64, rank: i64) -> cython.void:
        ranks = self.ranks
        if self._ranked == size and rank < ranks[size - 1]:
            return
        place: i64 = self._place_of_variant(rank) if self.groups else -1
        if place >= 0:
            if rank < ranks[place]:
                return
        elif self._ranked == size:
            place = size - 1
        else:
            place = self._ranked
            self._ranked += 1
        while place and ranks[place - 1] < rank:
            ranks[place] = ranks[place - 1]
            place -= 1
        ranks[place] = rank

    @cython.cfunc
    @cython.final
    @cython.nogil
    @cython.exceptval(check=False)
    def _place_of_variant(self, rank: i64) -> i64:
        """Of the entry in the same group, or -1."""
        group = self.groups[item_of(rank)]
        for place in range(self._ranked):
            if self.groups[item_of(self.ranks[place])] == group:
                return place
        return -1


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _move_sums(sums: Floats, items: Uints, count: i64, target: Floats) -> cython.void:
    """Those of these items, leaving zeros. So an item that is listed twice counts once."""
    for at in range(0, count - 3, 4):
        a, b, c, d = items[at], items[at + 1], items[at + 2], items[at + 3]
        target[at], sums[a] = sums[a], 0
        target[at + 1], sums[b] = sums[b], 0
        target[at + 2], sums[c] = sums[c], 0
        target[at + 3], sums[d] = sums[d], 0
    for at in range(count - count % 4, count):
        target[at], sums[items[at]] = sums[items[at]], 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _columns_for(size: i64) -> i64:
    """With so many, few of a list's entries share one."""
    return max(64, 4 * size)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _find_maxima(sums: Floats, count: i64, maxima: Floats, columns: i64) -> cython.void:
    memset(maxima, 0, 4 * columns)
    while count > 0:
        for column in range(min(columns, count)):
            maxima[column] = max(maxima[column], sums[column])
        sums += columns
        count -= columns


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _sort_roughly(sums: Floats, count: i64, highest: f32, order: Uints, size: i64) -> f32:
    """Fill `order` with their places, highest first. Give a sum that `size` of them reach.

    A float's leading bits are a bin to sort it into, here one of 32 for each power of two.
    """
    starts = cython.declare(u32[258])
    memset(starts, 0, cython.sizeof(starts))
    top: u32 = raw.bits_of(highest) >> 18
    for at in range(count):
        starts[_bin_of(sums[at], top) + 1] += 1
    for below in range(256):
        starts[below + 1] += starts[below]
    for at in range(count):
        own = _bin_of(sums[at], top)
        order[starts[own]] = at
        starts[own] += 1

    last = _bin_of(sums[order[size - 1]], top)
    return raw.float_of((top - last) << 18) if last < 255 else 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _bin_of(total: f32, top: u32) -> u32:
    below: u32 = top - (raw.bits_of(total) >> 18)
    return min(below, 255)
