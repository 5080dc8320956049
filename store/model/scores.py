"""One list in the making. The server and the builder both score with this.

Sums are of float32 and in a fixed order, so that they are the same on every processor. No method
checks its items' numbers, and none needs the GIL.
"""

import mmap

import cython
from cython.cimports.libc.string import memset
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, Floats, Longs, Uints, f32, i64, u32

from .ranks import item_of, rank_of, score_of, sink, sort_heap

_BARRED = cython.declare(f32, -1e38)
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
    found: i64  # items that have a sum. Room for as many again as there are items always remains
    best: cython.double  # the sum that counts as 1
    ranks: Longs
    _items: i64
    _found: Uints
    _found_sums: Floats
    _barred: Uints
    _barred_count: i64
    _highest: cython.int  # the bits of the highest sum, which sort as it does
    _memory: list[mmap.mmap]

    def __init__(self, items: i64, longest: i64) -> None:
        self._items = items
        self._memory = []
        self.sums = cython.cast(Floats, self._allocate(4 * items))
        self.ranks = cython.cast(Longs, self._allocate(8 * longest))
        self._found = cython.cast(Uints, self._allocate(8 * items))
        self._found_sums = cython.cast(Floats, self._allocate(8 * items))
        self._barred = cython.cast(Uints, self._allocate(4 * items))
        self.best = 1

    @cython.cfunc
    @cython.final
    def _allocate(self, size: i64) -> Bytes:
        self._memory.append(memory := zeros(size))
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
        """One item's neighbours, say. The scores are positive."""
        sums = self.sums
        found_items = self._found
        found: i64 = self.found
        highest: cython.int = self._highest
        for at in range(count):
            item = items[at]
            before: f32 = sums[item]
            after: f32 = weight * scores[at] + before
            sums[item] = after
            found_items[found] = item
            found += raw.bits_of(before) == 0  # a branch here would often be mispredicted
            highest = max(highest, cython.cast(cython.int, raw.bits_of(after)))
        self.found = found
        self._highest = highest

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def take_out_fashion(self) -> cython.void:
        """Make neighbours similar items, which are no mere bestsellers."""
        self._highest = 0
        for at in range(self.found):
            item = self._found[at]
            self.sums[item] *= self.likeness[item]
            bits = cython.cast(cython.int, raw.bits_of(self.sums[item]))
            self._highest = max(self._highest, bits)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def rescale(self) -> cython.void:
        """Make the best sum so far count as 1. What a request filters out changes no score."""
        self.best = max(_LEAST_SUM, cython.cast(cython.double, raw.float_of(self._highest)))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def keep_only(self, allowed: Bytes) -> cython.void:
        """`allowed` has a flag for each item."""
        kept: i64 = 0
        for at in range(self.found):
            item = self._found[at]
            self._found[kept] = item
            kept += allowed[item]
            self.sums[item] = self.sums[item] if allowed[item] else 0
        self.found = kept

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def rank(self, size: i64, blend: cython.double, padding: Uints, count: i64) -> i64:
        """Put the best in `ranks`, in order, and say how many there are.

        `blend` is the weight of popularity. `padding` has `count` items, most popular first.
        """
        blend = max(blend, _LEAST_BLEND)
        memset(self.ranks, 0, 8 * size)
        self._offer_scored(size, blend)
        self._offer_padding(size, blend, padding, count)
        return sort_heap(self.ranks, size)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_padding(self, rank: i64) -> cython.bint:
        return self.sums[item_of(rank)] == 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def clear(self) -> cython.void:
        """All but `ranks`."""
        sums = self.sums
        found_items = self._found
        for at in range(self.found):
            sums[found_items[at]] = 0
        for at in range(self._barred_count):
            sums[self._barred[at]] = 0
        self.found = 0
        self._barred_count = 0
        self._highest = 0
        self.best = 1

    @cython.cfunc
    @cython.final
    @cython.nogil
    @cython.exceptval(check=False)
    def _offer_scored(self, size: i64, blend: cython.double) -> cython.void:
        unit = 1 / self.best
        found_sums = self._found_sums
        floor: cython.double = _ROUNDING * unit * self._gather_sums(size)
        for at in range(self.found):
            score: cython.double = found_sums[at] * unit
            if score + blend < floor:
                continue
            item = self._found[at]
            score += blend * self.prior[item]
            if score >= floor:
                self._offer(size, rank_of(score, item))
                if self.ranks[0]:
                    floor = max(floor, _ROUNDING * score_of(self.ranks[0]))

    @cython.cfunc
    @cython.final
    @cython.nogil
    @cython.exceptval(check=False)
    def _gather_sums(self, size: i64) -> f32:
        """Fill `_found_sums`, and give a sum that `size` entries reach. It spares most offers.

        A float's leading bits are a bin of a histogram, here of 16 bins for each power of two.
        """
        counts = cython.declare(cython.int[256])
        memset(counts, 0, cython.sizeof(counts))
        sums = self.sums
        found_items = self._found
        found_sums = self._found_sums
        top_bin = cython.cast(u32, self._highest) >> 19
        for at in range(self.found):
            total: f32 = sums[found_items[at]]
            found_sums[at] = total
            below: u32 = top_bin - (raw.bits_of(total) >> 19)  # for a barred item, it wraps around
            counts[min(below, 255)] += 1
        if self.groups:  # any number of the best may be variants of one item
            return 0

        passed: i64 = 0
        for below in range(min(top_bin, 255)):
            passed += counts[below]
            if passed >= size:
                return raw.float_of((top_bin - below) << 19)
        return 0

    @cython.cfunc
    @cython.final
    @cython.nogil
    @cython.exceptval(check=False)
    def _offer_padding(
        self, size: i64, blend: cython.double, padding: Uints, count: i64
    ) -> cython.void:
        floor = _ROUNDING * score_of(self.ranks[0])
        for at in range(count):
            item = padding[at]
            score = blend * self.prior[item]
            if score < floor:
                break
            if self.sums[item] == 0:
                rank = rank_of(score, item)
                if rank < self.ranks[0]:
                    break
                self._offer(size, rank)

    @cython.cfunc
    @cython.final
    @cython.nogil
    @cython.exceptval(check=False)
    def _offer(self, size: i64, rank: i64) -> cython.void:
        heap = self.ranks
        rival: i64 = 0  # the least, or the variant that is in already
        if self.groups and rank > heap[0]:
            group = self.groups[item_of(rank)]
            for at in range(size):
                if heap[at] and self.groups[item_of(heap[at])] == group:
                    rival = at
        if rank > heap[rival]:
            sink(heap, size, rival, rank)
