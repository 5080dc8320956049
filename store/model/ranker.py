"""Scores one list on the spot, from a model's records, and writes it as JSON."""

import cython
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, Floats, Uints, f32, i64

from ..table.buffer import Buffer
from . import keys
from .entries import close_list, id_in, open_entry
from .ranks import item_of
from .records import ENTRY, NEIGHBOURS, History, ModelRecords
from .scores import Scores

_CLICK = cython.declare(i64, -1)  # among the rows to explain: neighbours, times their likeness


@cython.cclass
class Ranker:
    """Bar items, add rows, `rescale`, then `finish`. It is for one thread at a time."""

    explains: cython.bint
    _records: ModelRecords
    _scores: Scores
    _text: Buffer
    _rows: list[tuple[int, int, float]]  # the kind, item and weight of each, if it explains

    def __init__(self, records: ModelRecords, longest: i64, has_groups: cython.bint) -> None:
        self._records = records
        self._scores = Scores(records.items, longest)
        self._scores.prior = cython.cast(Floats, records.by_item(keys.PRIOR))
        self._scores.likeness = cython.cast(Floats, records.by_item(keys.LIKENESS))
        if has_groups:
            self._scores.groups = cython.cast(Uints, records.by_item(keys.GROUPS))
        self._text = Buffer()
        self._rows = []

    @cython.cfunc
    def bar(self, item: i64) -> None:
        self._scores.bar(item)

    @cython.cfunc
    def bar_variants(self, item: i64) -> None:
        self._scores.bar(item)
        if self._scores.groups:
            self.bar_group(self._scores.groups[item])

    @cython.cfunc
    def bar_group(self, group: i64) -> None:
        members, count = self._records.members(keys.GROUP % group)
        for at in range(count):
            self._scores.bar(members[at])

    @cython.cfunc
    def add_history(self, history: History) -> None:
        for at in range(history.barred_count):
            self._scores.bar(history.barred[at])
        last = history.source_count - 1
        for at in range(history.source_count):
            self._records.prefetch(NEIGHBOURS, history.sources[min(at + 2, last)])
            self._add(NEIGHBOURS, history.sources[at], history.weights[at])

    @cython.cfunc
    def add_purchases(self, history: History, weight: float) -> None:
        weight *= self._scores.best
        self._add_row(history.purchases, history.scores, history.purchase_count, weight)

    @cython.cfunc
    def add(self, kind: i64, item: i64, weight: float) -> None:
        """An item's neighbours of one kind. A popular item's count for less."""
        self._add(kind, item, weight * self._records.row_weight(kind, item))

    @cython.cfunc
    def add_click(self, item: i64, weight: float) -> None:
        """Its similar items. At a weight of 1, the first gets what the best had at `rescale`."""
        items, scores, count = self._records.row(NEIGHBOURS, item)
        alike = cython.cast(Floats, self._text.room(4 * count))
        best = 1e-30
        for at in range(count):
            alike[at] = max(1e-30, scores[at] * self._scores.likeness[items[at]])
            best = max(best, alike[at])
        for at in range(count):
            alike[at] = max(1e-15, alike[at] / best)
        weight = max(1e-15, weight * self._scores.best)
        if self.explains:
            self._rows.append((_CLICK, item, weight / best))
        self._add_row(items, alike, count, weight)

    @cython.cfunc
    def add_alike(self, item: i64) -> None:
        self._add(NEIGHBOURS, item, 1)
        self._scores.take_out_fashion()

    @cython.cfunc
    def add_members(self, facet: bytes, most: i64) -> None:
        """One for each of the most popular items that have a facet's value."""
        members, count = self._records.members(keys.facet_key(facet))
        count = min(most, count)
        ones = cython.cast(Floats, self._text.room(4 * count))
        for at in range(count):
            ones[at] = 1
        self._add_row(members, ones, count, 1)

    @cython.cfunc
    def rescale(self) -> None:
        self._scores.rescale()

    @cython.cfunc
    def keep_only(self, allowed: bytearray) -> None:
        self._scores.keep_only(raw.address(allowed))

    @cython.cfunc
    def finish(self, padding: bytes, blend: float, start: i64, end: i64) -> tuple[bool, bytes]:
        """Whether any of the entries from `start` to `end` is more than padding, and their JSON."""
        scores = self._scores
        popular = cython.cast(Uints, cython.cast(Bytes, padding))
        end = scores.rank(end, blend, popular, len(padding) // 4)
        is_own = False
        for at in range(start, end):
            self._records.prefetch(ENTRY, item_of(scores.ranks[at]))
            if not scores.is_padding(scores.ranks[at]):
                is_own = True
        scores.clear()

        reasons = self._reasons(start, end) if self.explains else None
        for at in range(start, end):
            head, size = self._records.entry(item_of(scores.ranks[at]))
            open_entry(self._text, head, size, scores.ranks[at], at == start)
            if reasons and reasons[at - start] >= 0:
                head, size = self._records.entry(reasons[at - start])
                self._text.write(b',"because":' + id_in(head, size))
        close_list(self._text, start >= end)
        return is_own, self._text.take()

    @cython.cfunc
    def _add(self, kind: i64, item: i64, weight: f32) -> None:
        items, scores, count = self._records.row(kind, item)
        if self.explains:
            self._rows.append((kind, item, weight))
        self._add_row(items, scores, count, weight)

    @cython.cfunc
    def _add_row(self, items: Uints, scores: Floats, count: i64, weight: f32) -> None:
        self._records.check(count <= self._records.items)
        self._scores.add_row(items, scores, count, weight)

    @cython.cfunc
    def _reasons(self, start: i64, end: i64) -> list[int]:
        """For each entry, the item that gave it the most, or -1."""
        ranks = self._scores.ranks
        places = self._scores.sums  # which are clear by now
        for at in range(start, end):
            places[item_of(ranks[at])] = 1 + at - start

        best = [(0.0, -1)] * (end - start)
        kind: i64
        weight: float
        for kind, source, weight in self._rows:
            items, scores, count = self._records.row(max(NEIGHBOURS, kind), source)
            for at in range(count):
                place = cython.cast(i64, places[items[at]]) - 1
                if 0 <= place < end - start:
                    part = weight * scores[at]
                    if kind == _CLICK:
                        part *= self._scores.likeness[items[at]]
                    best[place] = max(best[place], (part, source))

        for at in range(start, end):
            places[item_of(ranks[at])] = 0
        self._rows.clear()
        return [source for _, source in best]
