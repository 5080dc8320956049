"""Records in order of key: a cursor in one table, and the merge of a version's cursors."""

import cython
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, i64, u64

from .records import Record, Table

# A cursor in the heap. The leads are its key's first 16 bytes, which mostly decide the order.
Entry = cython.struct(lead=u64, second_lead=u64, key=Bytes, key_size=i64, cursor=i64)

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
        found = cython.declare(Record)
        table.record(self.end, cython.address(found))
        self.key = table.data + found.key_at
        self.key_size = found.value_at - found.key_at
        self.value_at = found.value_at
        self.end = found.end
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
def stride_of(table: Table, key: bytes) -> u64:
    """The first stride whose first record does not sort before `key`."""
    cursor = Cursor(table)
    while cursor.narrow(key):
        pass
    return cursor._low


@cython.cclass
class Scan:
    """The tables' records merged in key order, through a heap of cursors."""

    _cursors: list[Cursor]
    _heap: cython.pointer[Entry]  # those that have a record, least key first
    _heap_size: i64
    _heap_memory: bytearray
    _end: bytes | None
    _is_first_taken: cython.bint  # whether the first cursor's record has been handed out

    def __init__(self, tables: list[Table], start: bytes, end: bytes | None) -> None:
        self._end = end
        self._cursors = _cursors_at(tables, start)
        self._heap_size = len(self._cursors)
        self._heap_memory = bytearray(cython.sizeof(Entry) * self._heap_size)
        self._heap = cython.cast(cython.pointer[Entry], raw.address(self._heap_memory))
        for place in range(self._heap_size - 1, -1, -1):
            self._sink(place, place, self._cursors[place])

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
        cursor: Cursor
        if self._is_first_taken:
            number: i64 = self._heap[0].cursor
            cursor = self._cursors[number]
            if not cursor.advance():
                self._heap_size -= 1
                number = self._heap[self._heap_size].cursor
                cursor = self._cursors[number]
            self._sink(0, number, cursor)
            self._is_first_taken = False
        if not self._heap_size:
            return None
        first = self._heap[0]
        end = self._end
        if end is not None and raw.compare(first.key, first.key_size, end, len(end)) >= 0:
            return None
        following: Cursor = self._cursors[first.cursor]
        return following

    @cython.cfunc
    def take(self) -> None:
        self._is_first_taken = True

    @cython.cfunc
    @cython.final
    @cython.exceptval(check=False)
    def _sink(self, place: i64, number: i64, cursor: Cursor) -> cython.void:
        """Put a cursor in the place of a lesser one."""
        lead = _lead_of(cursor.key, cursor.key_size)
        second_lead = _lead_of(cursor.key + 8, cursor.key_size - 8)
        entry = Entry(lead, second_lead, cursor.key, cursor.key_size, number)
        heap = self._heap
        child: i64 = 2 * place + 1
        while child < self._heap_size:
            child += _precedes(heap + min(child + 1, self._heap_size - 1), heap + child)
            if _precedes(cython.address(entry), heap + child):
                break
            heap[place] = heap[child]
            place = child
            child = 2 * place + 1
        heap[place] = entry


@cython.cfunc
@cython.exceptval(check=False)
def _lead_of(data: Bytes, size: i64) -> u64:
    """It may read past the key, but never past the table's footer."""
    if size <= 0:
        return 0
    unused = 8 * max(0, 8 - size)
    return raw.byte_swapped(raw.word(data)) >> unused << unused


@cython.cfunc
@cython.exceptval(check=False)
def _precedes(entry: cython.pointer[Entry], other: cython.pointer[Entry]) -> cython.bint:
    if entry.lead != other.lead:
        return entry.lead < other.lead
    if entry.second_lead != other.second_lead:
        return entry.second_lead < other.second_lead
    return raw.compare(entry.key, entry.key_size, other.key, other.key_size) < 0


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
