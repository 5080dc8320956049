"""Fetches what lookups will soon read, so that their waits for memory or the disk overlap.

It is only a hint: no answer depends on it.
"""

import cython
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, i64, u64

from .disk import Absent
from .records import Table

_WINDOW = cython.declare(i64, 32)  # keys that are timed together
_LAG = cython.declare(i64, 4)  # keys that are added while a slot comes from memory
# In nanoseconds. No disk is quicker than the first, and a request seldom slower than the second.
_QUICKEST_READ = cython.declare(i64, 40_000)
_SLOWEST_KEY = cython.declare(i64, 4_000)
_PROBES = cython.declare(i64, 16)  # lookups that ask the kernel, after a slow window


@cython.cclass
class Lookahead:
    """`add` keys, `flush`, and have those that are `absent` read in. It is for one thread.

    To ask the kernel whether a page is in memory costs more than a lookup. So it is asked only
    in a version that has just been slow, and then while that finds enough absent pages.
    """

    added: i64
    wants_values: cython.bint  # of the keys that are added, and not just their sizes
    absent: list[Absent] | None  # keys that may wait for the disk
    # Of the window at hand.
    _tables: list[Table]
    _hashes: u64[32]
    _places: Bytes[32]  # in the records that have been asked for
    _started: i64

    def __init__(self) -> None:
        self.wants_values = True
        self._tables = []

    @cython.cfunc
    def add(self, table: Table, hashed: u64) -> None:
        self.added += 1
        if table.residence.probes > 0:
            self._probe(table, hashed)
            return
        table.prefetch_slot(hashed)
        count = len(self._tables)
        if not count:
            self._started = raw.nanoseconds()
        self._hashes[count] = hashed
        self._tables.append(table)
        if count >= _LAG:
            self._prefetch_record(count - _LAG)
        if count + 1 == _WINDOW:
            Lookahead.flush(self)

    @cython.cfunc
    def flush(self) -> None:
        count = len(self._tables)
        if not count:
            return
        for at in range(max(0, count - _LAG), count):
            self._prefetch_record(at)
        for at in range(count):
            raw.touch(self._places[at])
        table: Table
        if raw.nanoseconds() - self._started > _QUICKEST_READ + count * _SLOWEST_KEY:
            for table in self._tables:
                table.residence.probes = max(_PROBES, table.residence.probes)
        self._tables = []

    @cython.cfunc
    @cython.final
    @cython.inline
    def _prefetch_record(self, at: i64) -> None:
        table: Table = cython.cast(Table, self._tables[at])
        self._places[at] = table.data + table.prefetch_likely_record(self._hashes[at])

    @cython.ccall
    def take_absent(self) -> list[Absent] | None:
        absent = self.absent
        self.absent = None
        return absent

    @cython.cfunc
    @cython.final
    def _probe(self, table: Table, hashed: u64) -> None:
        if self.absent is not None:  # the request waits anyway, so this is for later
            self.absent.append((table, hashed, self.wants_values))
            return
        table.residence.probes -= 1
        if table.start_reading(hashed, self.wants_values) is not None:
            self.absent = [(table, hashed, self.wants_values)]
