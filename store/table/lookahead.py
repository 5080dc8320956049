"""Fetches what lookups will soon read, so that their waits for memory or the disk overlap.

It is only a hint: no answer depends on it.
"""

import cython
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import i64, u64

from ..errors import DamagedError
from .records import Table

_WINDOW = cython.declare(i64, 32)  # keys whose cache misses overlap
_SLOW = cython.declare(i64, 40_000)  # nanoseconds. No disk is quicker, and no window as slow
_PROBES = cython.declare(i64, 16)  # lookups that ask the kernel, after a slow window


@cython.cclass
class Lookahead:
    """`add` keys, `flush`, and have those that are `absent` read in. It is for one thread.

    To ask the kernel whether a page is in memory costs more than a lookup. So it is asked only
    in a version that has just been slow, and then while that finds enough absent pages.
    """

    added: i64
    absent: list[tuple[Table, int]] | None  # keys that may wait for the disk, by their hashes
    _tables: list[Table]
    _hashes: u64[32]

    def __init__(self) -> None:
        self._tables = []

    @cython.cfunc
    def add(self, table: Table, hashed: u64) -> None:
        self.added += 1
        if table.residence.probes > 0:
            self._probe(table, hashed)
            return
        table.prefetch_slot(hashed)
        self._hashes[len(self._tables)] = hashed
        self._tables.append(table)
        if len(self._tables) == _WINDOW:
            self.flush()

    @cython.cfunc
    def flush(self) -> None:
        tables = self._tables
        if not tables:
            return
        self._tables = []
        offsets = cython.declare(u64[32])
        table: Table
        started = raw.nanoseconds()
        try:
            for at in range(len(tables)):
                table = tables[at]
                offsets[at] = table.prefetch_likely_record(self._hashes[at])
        except DamagedError:
            return  # the lookup that it concerns will meet it too
        for at in range(len(tables)):
            table = tables[at]
            raw.touch(table.data + offsets[at])
        if raw.nanoseconds() - started > _SLOW:
            for table in tables:
                table.residence.probes = max(_PROBES, table.residence.probes)

    @cython.ccall
    def take_absent(self) -> list[tuple[Table, int]] | None:
        absent = self.absent
        self.absent = None
        return absent

    @cython.cfunc
    @cython.final
    def _probe(self, table: Table, hashed: u64) -> None:
        if self.absent is not None:  # the request waits anyway, so this is for later
            self.absent.append((table, hashed))
            return
        table.residence.probes -= 1
        if table.first_absent(hashed) is not None:
            self.absent = [(table, hashed)]
