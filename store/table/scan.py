"""Records in order of key: a cursor in one table, and the merge of a version's cursors."""

import cython
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, i64, u64

from .records import Table

_LONG_SCAN = cython.declare(u64, 32 << 10)  # past this, a scan has the disk read ahead
_READ_AHEAD = cython.declare(u64, 512 << 10)


@cython.cclass
class Cursor:
    """A place in one table. It bisects to its start, and then holds one record at a time."""

    table: Table
    key: Bytes
    key_size: i64
    value_at: u64
    end: u64
    _low: u64  # the strides in which its start may lie
    _high: u64
    _read_ahead_at: u64
    _read_ahead_to: u64

    def __init__(self, table: Table) -> None:
        self.table = table
        self._high = table.strides

    @cython.cfunc
    def aim(self) -> None:
        """Start fetching the record that `narrow` will compare."""
        if self._low < self._high:
            middle = (self._low + self._high) >> 1
            raw.prefetch(self.table.data + self.table.first_record(middle), 32)

    @cython.cfunc
    def narrow(self, key: bytes) -> cython.bint:
        """Halve the strides in which `key` may lie. Say whether any were left."""
        if self._low >= self._high:
            return False
        middle = (self._low + self._high) >> 1
        following = self.table.step_past(self.table.first_record(middle), key)
        if following:
            self.end = following
            self._low = middle + 1
        else:
            self._high = middle
        self.table.prefetch_stride((self._low + self._high) >> 1)
        return True

    @cython.cfunc
    def settle(self, key: bytes) -> cython.bint:
        """Walk on to the first record at or after `key`, if there is one."""
        self.table.prefetch_record(self.end)
        while following := self.table.step_past(self.end, key):
            self.end = following
        self._read_ahead_at = self.end + _LONG_SCAN
        return self.advance()

    @cython.cfunc
    def advance(self) -> cython.bint:
        table = self.table
        if self.end >= table.records_size:
            return False
        key_at, self.value_at, self.end = table.record(self.end)
        self.key = table.data + key_at
        self.key_size = self.value_at - key_at
        table.prefetch_record(self.end + 1024)
        if self.end >= self._read_ahead_at:
            start = max(self.end, self._read_ahead_to)
            self._read_ahead_at = start + _READ_AHEAD // 2
            self._read_ahead_to = start + _READ_AHEAD
            table.file.expect(start, _READ_AHEAD)
        return True

    @cython.cfunc
    def copy_of_key(self) -> bytes:
        key: bytes = self.key[: self.key_size]
        return key

    @cython.cfunc
    def precedes(self, other: Cursor) -> cython.bint:
        return raw.compare(self.key, self.key_size, other.key, other.key_size) < 0


@cython.cfunc
def stride_of(table: Table, key: bytes) -> u64:
    """The first stride whose first record does not sort before `key`."""
    cursor = Cursor(table)
    while cursor.narrow(key):
        pass
    return cursor._low


@cython.cclass
class Scan:
    """The tables' records merged in key order, through a heap of cursors."""

    _heap: list[Cursor]
    _end: bytes | None
    _is_first_taken: cython.bint  # whether the first cursor's record has been handed out

    def __init__(self, tables: list[Table], start: bytes, end: bytes | None) -> None:
        self._end = end
        self._heap = _cursors_at(tables, start)
        for place in range(len(self._heap) // 2 - 1, -1, -1):
            self._sink(place)

    def __iter__(self) -> Scan:
        return self

    def __next__(self) -> tuple[bytes, bytes]:
        cursor = self.peek()
        if cursor is None:
            raise StopIteration
        value = cursor.table.value(cursor.value_at, cursor.end)
        self.take()
        return cursor.copy_of_key(), value

    @cython.cfunc
    def peek(self) -> Cursor | None:
        """The cursor that holds the next record. It stays there until `take`, so none is lost."""
        heap = self._heap
        cursor: Cursor
        if self._is_first_taken:
            cursor = heap[0]
            if not cursor.advance():
                heap[0] = heap[len(heap) - 1]
                heap.pop()
            self._is_first_taken = False
            if len(heap) > 1:
                self._sink(0)
        if not heap:
            return None
        cursor = heap[0]
        end = self._end
        if end is not None and raw.compare(cursor.key, cursor.key_size, end, len(end)) >= 0:
            heap.clear()
            return None
        return cursor

    @cython.cfunc
    def take(self) -> None:
        self._is_first_taken = True

    @cython.cfunc
    @cython.final
    def _sink(self, place: i64) -> None:
        heap = self._heap
        cursor: Cursor = heap[place]
        child: i64 = 2 * place + 1
        while child < len(heap):
            least: Cursor = heap[child]
            if child + 1 < len(heap):
                other: Cursor = heap[child + 1]
                if other.precedes(least):
                    child += 1
                    least = other
            if cursor.precedes(least):
                break
            heap[place] = least
            heap[child] = cursor
            place = child
            child = 2 * place + 1


@cython.cfunc
def _cursors_at(tables: list[Table], start: bytes) -> list[Cursor]:
    """They bisect in step, so that their cache misses overlap."""
    cursors = [Cursor(table) for table in tables]
    cursor: Cursor
    is_narrowing = len(start) > 0
    while is_narrowing:
        for cursor in cursors:
            cursor.aim()
        is_narrowing = False
        for cursor in cursors:
            if cursor.narrow(start):
                is_narrowing = True
    settled = []
    for cursor in cursors:
        if cursor.settle(start):
            settled.append(cursor)
    return settled
