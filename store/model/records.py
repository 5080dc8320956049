"""A model's records, read where they lie in its tables.

Compiled code has no bounds checks, so every length and item number is checked here first.
"""

import cython
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, Floats, Uints, f32, i64

from ..errors import DamagedError
from ..table.file import TableFile
from ..table.lookup import Shards
from . import keys
from .scores import zeros

# The kinds of record that each item has.
NEIGHBOURS = cython.declare(i64, 0)
TOGETHER = cython.declare(i64, 1)
ENTRY = cython.declare(i64, 2)
_KEYS = keys.NEIGHBOURS, keys.TOGETHER, keys.ENTRY
_NUMBER = cython.declare(bytes, keys.NUMBER)
_HISTORY = cython.declare(bytes, keys.HISTORY)
_USUAL_SIZES = cython.declare(i64[3], [1_608, 808, 64])


@cython.cclass
class ModelRecords:
    tables = cython.declare(Shards, visibility="readonly")
    items: i64
    _files: list[TableFile]  # whose maps must outlive any pointer into them
    _memory: object
    _places: cython.pointer[Bytes]  # of the items' records that were sought before

    def __init__(self, files: list[TableFile], items: i64) -> None:
        self.tables = Shards(files)
        self.items = items
        self._files = files
        self._memory = zeros(cython.sizeof(Bytes) * len(_KEYS) * items)
        self._places = cython.cast(cython.pointer[Bytes], raw.address(self._memory))

    @cython.cfunc
    def by_item(self, key: bytes) -> Bytes:
        """An array of four bytes for each item."""
        data, size = self.tables.in_place(key)
        self.check(size == 4 * self.items)
        return data

    @cython.cfunc
    def members(self, key: bytes) -> tuple[Uints, i64]:
        """A list of items, and their count. One that is missing is empty."""
        data, size = self.tables.in_place(key)
        return self._checked_items(data, size // 4), size // 4

    @cython.cfunc
    def number(self, item: bytes) -> i64:
        """Of an item by its ID, or -1."""
        data, size = self.tables.in_place(_NUMBER + item)
        if not data:
            return -1
        self.check(size == 4)
        return self._checked_items(data, 1)[0]

    @cython.cfunc
    def row(self, kind: i64, item: i64) -> tuple[Uints, Floats, i64]:
        """An item's neighbours of one kind, their scores, and their count."""
        record = cython.cast(Uints, self._of_item(kind, item))
        count: i64 = record[0]
        return record + 2, cython.cast(Floats, record + 2 + count), count

    @cython.cfunc
    def row_weight(self, kind: i64, item: i64) -> f32:
        return cython.cast(Floats, self._of_item(kind, item))[1]

    @cython.cfunc
    def entry(self, item: i64) -> tuple[Bytes, i64]:
        """Its JSON up to the score, and the size of that."""
        record = self._of_item(ENTRY, item)
        return record + 4, cython.cast(Uints, record)[0]

    @cython.cfunc
    def history(self, user: bytes) -> History | None:
        data, size = self.tables.in_place(_HISTORY + user)
        if not data:
            return None
        self.check(size >= 8)
        history: History = History.__new__(History)
        history.source_count = cython.cast(Uints, data)[0]
        history.purchase_count = cython.cast(Uints, data)[1]
        purchases_at = 8 + 8 * history.source_count
        barred_at = purchases_at + 8 * history.purchase_count
        self.check(barred_at <= size)

        history.sources = self._checked_items(data + 8, history.source_count)
        history.weights = cython.cast(Floats, history.sources + history.source_count)
        history.purchases = self._checked_items(data + purchases_at, history.purchase_count)
        history.scores = cython.cast(Floats, history.purchases + history.purchase_count)
        history.barred_count = (size - barred_at) // 4
        history.barred = self._checked_items(data + barred_at, history.barred_count)
        return history

    @cython.cfunc
    def prefetch(self, kind: i64, item: i64) -> None:
        """Ask the processor for the start of a record, if its place is known."""
        place = self._places[kind * self.items + item]
        if place:
            raw.prefetch(place, _USUAL_SIZES[kind])

    @cython.cfunc
    def check(self, holds: cython.bint) -> None:
        if not holds:
            raise DamagedError(self._files[0].name, "a record of the model makes no sense")

    @cython.cfunc
    def _of_item(self, kind: i64, item: i64) -> Bytes:
        slot = kind * self.items + item
        if not self._places[slot]:
            data, size = self.tables.in_place(_KEYS[kind] % item)
            self.check(size >= 4)
            count: i64 = cython.cast(Uints, data)[0]
            if kind == ENTRY:
                self.check(size == 4 + count)
            else:
                self.check(size == 8 + 8 * count)
                self._checked_items(data + 8, count)
            self._places[slot] = data
        return self._places[slot]

    @cython.cfunc
    def _checked_items(self, data: Bytes, count: i64) -> Uints:
        numbers = cython.cast(Uints, data)
        for at in range(count):
            if numbers[at] >= self.items:
                self.check(False)
        return numbers


@cython.cclass
class History:
    """A user's record. It points into the model's tables."""

    sources: Uints  # the items to score from
    weights: Floats
    source_count: i64
    purchases: Uints
    scores: Floats
    purchase_count: i64
    barred: Uints
    barred_count: i64
