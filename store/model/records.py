"""A model's records, read where they lie in its tables.

Compiled code has no bounds checks, so every length and item number is checked here first.
"""

import mmap
from typing import Any

from ..errors import DamagedError
from ..table import raw
from ..table.file import TableFile
from ..table.lookup import Shards
from . import keys

NEIGHBOURS, TOGETHER, ENTRY = range(3)  # the kinds of record that each item has
_FORMS = keys.NEIGHBOURS, keys.TOGETHER, keys.ENTRY
_EXPECTED = 1_608, 808, 64  # their usual sizes
_START = (1 << 47) - 1


def zeros(size: int) -> mmap.mmap:
    """The kernel supplies these page by page, as they are touched."""
    return mmap.mmap(-1, size + 8, flags=mmap.MAP_PRIVATE)


class ModelRecords:
    """After `find`, `seek` or `array`, the record starts at `at` in `map`."""

    def __init__(self, files: list[TableFile], items: int) -> None:
        self.tables, self.items = Shards(files), items
        self.map: Any = None
        self.at = self.size = 0
        self._maps, self._name = [file.data for file in files], files[0].name
        self._memory = zeros(8 * len(_FORMS) * items)
        self._places = raw.longs(self._memory)  # of the items' records that were sought before

    def find(self, key: bytes) -> bool:
        table, self.at, end = self.tables.place(key)
        self.map, self.size = self._maps[table], end - self.at
        return self.at > 0

    def array(self, key: bytes) -> None:
        """One of four bytes for each item."""
        self.check(self.find(key) and self.size == 4 * self.items)

    def number(self, item: bytes) -> int:
        """Of an item by its ID, or -1."""
        if not self.find(keys.NUMBER + item):
            return -1
        self.check(self.size == 4)
        self.check_items(self.at, 1)
        return raw.uints(self.map, self.at, 1)[0]  # type: ignore[no-any-return]

    def seek(self, kind: int, item: int) -> int:
        """Go to one of an item's records, past its count, and return that."""
        slot = kind * self.items + item
        if not self._places[slot]:
            self.check(self.find(_FORMS[kind] % item) and self.size >= 4)
            count = raw.uints(self.map, self.at, 1)[0]
            self.check(self.size == (4 + count if kind == ENTRY else 8 + 8 * count))
            if kind != ENTRY:
                self.check_items(self.at + 8, count)
            table = [each is self.map for each in self._maps].index(True)
            self._places[slot] = table << 47 | self.at
        self.map, self.at = self._maps[self._places[slot] >> 47], (self._places[slot] & _START) + 4
        return raw.uints(self.map, self.at - 4, 1)[0]  # type: ignore[no-any-return]

    def expect(self, kind: int, item: int) -> None:
        """Ask the processor for the start of a record, if its place is known."""
        place = self._places[kind * self.items + item]
        if place:
            raw.prefetch(raw.address(self._maps[place >> 47]), place & _START, _EXPECTED[kind])

    def check_items(self, at: int, count: int) -> int:
        numbers = raw.uints(self.map, at, count)
        for place in range(count):
            if numbers[place] >= self.items:
                self.check(False)
        return 0

    def check(self, holds: bool) -> int:
        if not holds:
            raise DamagedError(self._name, "a record of the model makes no sense")
        return 0
