"""Lookups and scans, straight from the map.

This is plain Python. Where there is a C compiler, Cython compiles it with the types in
`lookup.pxd`. Compiled code has no bounds checks, so `Table.touch` guards every read.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from .. import limits
from ..errors import NightkvError
from . import layout, raw
from .file import TableFile

COMPILED = not __file__.endswith(".py")

_BLOCK_BITS = layout.BLOCK_BITS
_MAX_KEY_BYTES = limits.MAX_KEY_BYTES
_key_digest = layout.key_digest
_LONG_SCAN, _READ_AHEAD = 32 << 10, 512 << 10  # past the first, a scan reads ahead by the second
_LOW_HALF = 0xFFFF_FFFF  # as a literal, compiled code would take it for a Python object
_FRAME_HEADER = 19  # a value's first byte, and the longest header of a zstd frame
_FETCH_AHEAD = 64  # keys whose cache misses `get_many` overlaps


class Table:
    def __init__(self, file: TableFile) -> None:
        footer = file.footer
        self.file = file
        self.data = raw.address(file.data)
        self.checked = raw.address(file.checked)
        self.compressed = footer.compressed
        self.records_size = footer.records_size
        self.strides = footer.strides
        self.sparse_index_at = footer.sparse_index_at
        self.hash_index_at = footer.hash_index_at
        self.checksums_at = footer.checksums_at
        self.typical_record = min(1024, footer.records_size // max(1, footer.keys))
        self.home_slots = footer.home_slots
        self.slot_size, self.offset_bits, tag_bits = layout.slot_shape(footer.records_size)
        self.offset_mask = (1 << int(self.offset_bits)) - 1
        self.tag_mask = (1 << tag_bits) - 1

    def touch(self, start: int, end: int) -> int:
        """Make sure that these bytes exist and have passed their checksums."""
        if end > self.checksums_at or start > end:
            raise self.file.damaged("an offset points outside the table")
        block = start >> _BLOCK_BITS
        while block << _BLOCK_BITS < end:
            if not self.checked[block]:
                self.file.check(block)
            block += 1
        return 0

    def record(self, at: int) -> tuple[int, int, int]:
        """Where a record's key starts, where its value starts, and where it ends."""
        data = self.data
        self.touch(at, at + 2)
        key_size = data[at] & 127
        if data[at] & 128:
            at += 1
            key_size |= data[at] << 7
        value_size = shift = 0
        while shift < 28:
            at += 1
            self.touch(at, at + 1)
            value_size |= (data[at] & 127) << shift
            if data[at] < 128:
                break
            shift += 7
        value_at = at + 1 + key_size
        self.touch(at, value_at)
        return at + 1, value_at, value_at + value_size

    def value(self, start: int, end: int) -> bytes:
        self.touch(start, end)
        if not self.compressed or start == end:
            return self.data[start:end]  # type: ignore[no-any-return]
        if self.data[start]:
            return self.file.expand(self.data[start + 1 : end])
        return self.data[start + 1 : end]  # type: ignore[no-any-return]

    def home(self, hashed: int) -> int:
        return self.hash_index_at + ((hashed & _LOW_HALF) * self.home_slots >> 32) * self.slot_size

    def probe(self, slot_at: int, hashed: int) -> tuple[int, int]:
        """The next slot with this hash's tag, and its record's offset plus one, or 0 at the end."""
        tag = (hashed >> 32) & self.tag_mask
        while True:
            self.touch(slot_at, slot_at + self.slot_size)
            slot = raw.word(self.data, slot_at)
            offset = slot & self.offset_mask
            if offset == 0 or (slot >> self.offset_bits) & self.tag_mask == tag:
                return slot_at, offset
            slot_at += self.slot_size

    def find(self, key: bytes, hashed: int) -> bytes | None:
        start, end = self.locate(key, hashed)
        return self.value(start, end) if start else None

    def size(self, key: bytes, hashed: int) -> int:
        start, end = self.locate(key, hashed)
        if not self.compressed or start == end:
            return end - start
        header_end = min(end, start + _FRAME_HEADER)
        self.touch(start, header_end)
        if self.data[start]:
            return self.file.expanded_size(self.data[start + 1 : header_end])
        return end - start - 1

    def locate(self, key: bytes, hashed: int) -> tuple[int, int]:
        """Where the key's value starts and ends; zeros for a miss."""
        slot_at = self.home(hashed)
        raw.prefetch(self.data, slot_at, 64)  # a miss often probes on into the next cache line
        slot_at, offset = self.probe(slot_at, hashed)
        while offset:
            self.fetch_ahead(offset)
            key_at, value_at, end = self.record(offset - 1)
            if raw.compare(self.data, key_at, value_at - key_at, key) == 0:
                return value_at, end
            slot_at, offset = self.probe(slot_at + self.slot_size, hashed)
        return 0, 0

    def fetch_ahead(self, at: int) -> None:
        raw.prefetch(self.data, at, self.typical_record)

    def first_record(self, stride: int) -> int:
        at = self.sparse_index_at + 8 * stride
        self.touch(at, at + 8)
        return raw.word(self.data, at)

    def stride_of(self, key: bytes) -> int:
        """The first stride whose first record does not sort before `key`."""
        cursor = Cursor(self)
        while cursor.narrow(key):
            pass
        return cursor.low

    def step_past(self, at: int, key: bytes) -> int:
        """Where the next record starts if the one at `at` sorts before `key`, else 0."""
        if at >= self.records_size:
            return 0
        key_at, value_at, end = self.record(at)
        return end if raw.compare(self.data, key_at, value_at - key_at, key) < 0 else 0


class Cursor:
    """A place in one table. It bisects to its start, and then holds one record at a time."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.low, self.high = 0, self.table.strides
        self.key = b""
        self.value_at = self.end = 0
        self.expect_at = self.expected = 0  # when to read ahead next, and how far it has

    def aim(self) -> int:
        """Start fetching the record that `narrow` will compare."""
        if self.low < self.high:
            raw.prefetch(self.table.data, self.table.first_record((self.low + self.high) >> 1), 32)
        return 0

    def narrow(self, key: bytes) -> bool:
        """Halve the strides in which `key` may lie. Say whether any were left."""
        if self.low >= self.high:
            return False
        table, middle = self.table, (self.low + self.high) >> 1
        if following := table.step_past(table.first_record(middle), key):
            self.end, self.low = following, middle + 1
        else:
            self.high = middle
        raw.prefetch(table.data, table.sparse_index_at + 8 * ((self.low + self.high) >> 1), 0)
        return True

    def settle(self, key: bytes) -> bool:
        """Walk on to the first record at or after `key`, if there is one."""
        self.table.fetch_ahead(self.end)
        while following := self.table.step_past(self.end, key):
            self.end = following
        self.expect_at = self.end + _LONG_SCAN
        return self.advance()

    def advance(self) -> bool:
        table = self.table
        if self.end >= table.records_size:
            return False
        key_at, self.value_at, self.end = table.record(self.end)
        table.fetch_ahead(self.end + 1024)
        if self.end >= self.expect_at:
            start = max(self.end, self.expected)
            self.expect_at, self.expected = start + _READ_AHEAD // 2, start + _READ_AHEAD
            table.file.expect(start, _READ_AHEAD)
        self.key = table.data[key_at : self.value_at]
        return True

    def precedes(self, key: bytes) -> bool:
        return raw.compare(self.key, 0, len(self.key), key) < 0


class Scan:
    """The tables' records merged in key order, through a heap of cursors."""

    def __init__(self, tables: list[Table], start: bytes, end: bytes | None) -> None:
        self.end = end
        self.started = False
        self.heap: list[Cursor] = []
        self.position(tables, start)

    def __iter__(self) -> Scan:
        return self

    def __next__(self) -> tuple[bytes, bytes]:
        return self.take()

    def position(self, tables: list[Table], start: bytes) -> int:
        """The cursors bisect in step, so that their cache misses overlap."""
        cursors = [Cursor(table) for table in tables]
        narrowing = len(start) > 0
        while narrowing:
            for cursor in cursors:
                cursor.aim()
            narrowing = False
            for cursor in cursors:
                narrowing |= cursor.narrow(start)
        for cursor in cursors:
            if cursor.settle(start):
                self.heap.append(cursor)
        for place in range(len(self.heap) // 2 - 1, -1, -1):
            self.sink(place)
        return 0

    def take(self) -> tuple[bytes, bytes]:
        heap = self.heap
        if self.started and heap:
            cursor = heap[0]
            if not cursor.advance():
                heap[0] = heap[len(heap) - 1]
                heap.pop()
            if len(heap) > 1:
                self.sink(0)
        if heap:
            cursor = heap[0]
            if self.end is None or cursor.precedes(self.end):
                self.started = False
                value = cursor.table.value(cursor.value_at, cursor.end)
                self.started = True
                return cursor.key, value
            heap.clear()
        raise StopIteration

    def sink(self, place: int) -> int:
        heap = self.heap
        cursor = heap[place]
        while (child := 2 * place + 1) < len(heap):
            least = heap[child]
            if child + 1 < len(heap):
                other = heap[child + 1]
                if other.precedes(least.key):
                    child, least = child + 1, other
            if cursor.precedes(least.key):
                break
            heap[place], heap[child] = least, cursor
            place = child
        return 0


class Shards:
    """A version's tables, read as one. Threads may share it."""

    def __init__(self, files: Iterable[TableFile]) -> None:
        self._tables = [Table(file) for file in files]

    def get(self, key: bytes | str) -> bytes | None:
        """The key's value, or None. A str key stands for its UTF-8."""
        return self._find(_checked_key(key))

    def get_many(self, keys: Iterable[bytes | str]) -> list[bytes | None]:
        """The keys' values in the same order, with None for each miss."""
        if isinstance(keys, (str, bytes)):
            raise TypeError("get_many takes a list of keys; use get for one")
        values: list[Any] = [_checked_key(key) for key in keys]
        for first in range(0, len(values), _FETCH_AHEAD):
            self._find_group(values, first, min(first + _FETCH_AHEAD, len(values)))
        return values

    def sizes(self, keys: Iterable[bytes | str]) -> list[int]:
        """How long the keys' values are, without reading them. A miss has the size 0."""
        sizes = []
        for given in keys:
            key = _checked_key(given)
            digest = _key_digest(key)
            hashed = raw.word(digest, 0)
            sizes.append(self._shard(hashed).size(key, hashed))
        return sizes

    def place(self, key: bytes) -> tuple[int, int, int]:
        """A value's table, start and end, to read it where it lies. The start of a miss is 0."""
        digest = _key_digest(key)
        hashed = raw.word(digest, 0)
        table = self._shard(hashed)
        start, end = table.locate(key, hashed)
        table.touch(start, end)
        return shard_of(hashed, len(self._tables)), start, end

    def scan(
        self,
        prefix: bytes | str = b"",
        start: bytes | str | None = None,
        end: bytes | str | None = None,
    ) -> Iterator[tuple[bytes, bytes]]:
        """(key, value) in key order: keys with `prefix`, from `start`, and before `end`."""
        first = _as_bytes(prefix)
        stop = _past(first)
        if start is not None:
            first = max(first, _as_bytes(start))
        if end is not None:
            stop = _as_bytes(end) if stop is None else min(stop, _as_bytes(end))
        return Scan(self._open_tables(), first, stop)

    def landmarks(self, prefix: bytes, most: int) -> list[bytes]:
        """Keys with `prefix`, spread evenly over the first table, which the hash filled fairly."""
        table, stop = self._open_tables()[0], _past(prefix)
        low, high = table.stride_of(prefix), table.stride_of(stop) if stop else table.strides
        keys = []
        for stride in range(low, high, max(1, (high - low) // most)):
            cursor = Cursor(table)
            cursor.end = table.first_record(stride)
            if cursor.settle(b"") and cursor.key.startswith(prefix):
                keys.append(cursor.key)
        return keys

    def keys_from(self, place: int, prefix: bytes, about: int) -> tuple[list[bytes], int]:
        """Keys with `prefix`, table by table, and the place to go on from, or 0 at the end.

        A place counts the strides of all tables, so any number is a safe one.
        """
        keys: list[bytes] = []
        first, stop = 0, _past(prefix)
        for table in self._open_tables():
            cursor, high = Cursor(table), table.stride_of(stop) if stop else table.strides
            for stride in range(max(place - first, table.stride_of(prefix) - 1, 0), high):
                if len(keys) >= about:
                    return keys, first + stride
                is_last = stride + 1 == table.strides
                end = table.records_size if is_last else table.first_record(stride + 1)
                cursor.end = table.first_record(stride)
                while cursor.end < end and cursor.advance():
                    keys += [cursor.key] * cursor.key.startswith(prefix)
            first += table.strides
        return keys, 0

    def close(self) -> None:
        """Let go of the maps. They are unmapped once the reads under way have ended."""
        self._tables = []

    def _find(self, key: bytes) -> bytes | None:
        digest = _key_digest(key)
        hashed = raw.word(digest, 0)
        return self._shard(hashed).find(key, hashed)

    def _find_group(self, keys: list[Any], start: int, end: int) -> None:
        """Put values in their keys' places.

        It takes three passes, so that memory fetches the slots, then the records, side by side.
        """
        room = raw.blank(8 * (end - start))
        hashes = raw.words(room)
        for place in range(start, end):
            digest = _key_digest(keys[place])
            hashed = hashes[place - start] = raw.word(digest, 0)
            table = self._shard(hashed)
            raw.prefetch(table.data, table.home(hashed), 32)
        for place in range(start, end):
            hashed = hashes[place - start]
            table = self._shard(hashed)
            table.fetch_ahead(table.probe(table.home(hashed), hashed)[1])
        for place in range(start, end):
            hashed = hashes[place - start]
            keys[place] = self._shard(hashed).find(keys[place], hashed)

    def _open_tables(self) -> list[Table]:
        if not self._tables:
            raise NightkvError("this snapshot is closed")
        return self._tables

    def _shard(self, hashed: int) -> Table:
        tables = self._open_tables()
        return tables[shard_of(hashed, len(tables))]


def hashes_of(keys: list[bytes]) -> bytes:
    """Eight bytes for each key, in this machine's order."""
    room = raw.blank(8 * len(keys))
    hashes = raw.words(room)
    for place in range(len(keys)):
        digest = _key_digest(keys[place])
        hashes[place] = raw.word(digest, 0)
    return bytes(room)


def shard_of(hashed: int, shards: int) -> int:
    """Which of a version's tables has a key."""
    return (hashed >> 48) * shards >> 16


def _past(prefix: bytes) -> bytes | None:
    """The first key beyond all that have this prefix."""
    stem = prefix.rstrip(b"\xff")
    return stem[: len(stem) - 1] + bytes([stem[len(stem) - 1] + 1]) if stem else None


def _as_bytes(key: Any) -> bytes:
    if type(key) is bytes:
        return key
    if isinstance(key, str):
        return key.encode()
    if hasattr(key, "__index__") and not isinstance(key, bool):
        return b"%d" % key
    if not isinstance(key, (bytes, bytearray, memoryview)):
        raise TypeError(f"a key is a str, bytes or an int, not {type(key).__name__}")
    return bytes(key)


def _checked_key(key: bytes | str) -> bytes:
    encoded = _as_bytes(key)
    if not 0 < len(encoded) <= _MAX_KEY_BYTES:
        raise limits.key_error(encoded)
    return encoded
