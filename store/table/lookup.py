"""A version's tables, read as one."""

from collections.abc import Iterable
from typing import Any

import cython
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, i64, u64

from .. import limits
from ..errors import NightkvError
from . import layout
from .disk import read_in
from .file import TableFile
from .lookahead import Lookahead
from .records import Record, Residence, Table
from .scan import Cursor, Scan, stride_of
from .values import Value

_MAX_KEY_BYTES = cython.declare(i64, limits.MAX_KEY_BYTES)
_key_digest = cython.declare(object, layout.key_digest)


@cython.cclass
class Shards:
    """Threads may share it."""

    _tables: list[Table]

    def __init__(self, files: Iterable[TableFile]) -> None:
        residence = Residence()
        self._tables = [Table(file, residence) for file in files]

    def get(self, key: bytes | str) -> bytes | None:
        """The key's value, or None. A str key stands for its UTF-8."""
        return Shards.value_of(self, checked_key(key))

    def get_many(self, keys: Iterable[bytes | str]) -> list[bytes | None]:
        """The keys' values in the same order, with None for each miss."""
        if isinstance(keys, (str, bytes)):
            raise TypeError("get_many takes a list of keys; use get for one")
        values: list[Any] = [checked_key(key) for key in keys]
        hashes = cython.declare(u64[128])
        lookahead = Lookahead()
        for first in range(0, len(values), 128):
            count = min(128, len(values) - first)
            for at in range(count):
                hashes[at] = self.look_ahead(lookahead, values[first + at])
            wait_for(lookahead)
            for at in range(count):
                values[first + at] = self._get(values[first + at], hashes[at])
        return values

    @cython.cfunc
    def value_of(self, key: bytes) -> bytes | None:
        return self._get(key, hash_of(key))

    @cython.cfunc
    @cython.exceptval(0, check=True)
    def look_ahead(self, lookahead: Lookahead, key: bytes) -> u64:
        """Give the key's hash."""
        hashed = hash_of(key)
        lookahead.add(self._shard(hashed), hashed)
        return hashed

    @cython.cfunc
    @cython.exceptval(-1)
    def find(self, key: Bytes, size: i64, hashed: u64, value: Value) -> cython.bint:
        """Point `value` at the key's, if it is there. `hashed` may be 0 if it is not known."""
        if not 0 < size <= _MAX_KEY_BYTES:
            raise limits.key_error(key[:size])
        if not hashed:
            hashed = hash_of(key[:size])
        table = self._shard(hashed)
        found = cython.declare(Record)
        if not table.locate(key, size, hashed, cython.address(found)):
            return False
        value.point_at(table, found.value_at, found.end)
        return True

    @cython.cfunc
    def in_place(self, key: bytes) -> tuple[Bytes, i64]:
        """A value of a table that has no codec, and its size. A miss is at NULL."""
        hashed = hash_of(key)
        table = self._shard(hashed)
        found = cython.declare(Record)
        if not table.locate(key, len(key), hashed, cython.address(found)):
            return cython.cast(Bytes, cython.NULL), 0
        return table.checked(found.value_at, found.end), found.end - found.value_at

    def scan(
        self,
        prefix: bytes | str = b"",
        start: bytes | str | None = None,
        end: bytes | str | None = None,
    ) -> Scan:
        """(key, value) in key order: keys with `prefix`, from `start`, and before `end`."""
        first = _as_bytes(prefix)
        stop = _past(first)
        if start is not None:
            first = max(first, _as_bytes(start))
        if end is not None:
            stop = _as_bytes(end) if stop is None else min(stop, _as_bytes(end))
        return Scan(self._open_tables(), first, stop)

    def landmarks(self, prefix: bytes, most: i64) -> list[bytes]:
        """Keys with `prefix`, spread evenly over the first table, which the hash filled fairly."""
        table: Table = self._open_tables()[0]
        low, high = _strides_with(table, prefix)
        keys = []
        for stride in range(low, high, max(1, (high - low) // most)):
            cursor = Cursor(table)
            cursor.end = table.first_record(stride)
            if cursor.settle(b"") and cursor.copy_of_key().startswith(prefix):
                keys.append(cursor.copy_of_key())
        return keys

    def keys_from(self, place: i64, prefix: bytes, about: i64) -> tuple[list[bytes], int]:
        """Keys with `prefix`, table by table, and the place to go on from, or 0 at the end.

        A place counts the strides of all tables, so any number is a safe one.
        """
        keys: list[bytes] = []
        first: i64 = 0
        table: Table
        for table in self._open_tables():
            cursor = Cursor(table)
            low, high = _strides_with(table, prefix)
            for stride in range(max(place - first, low - 1, 0), high):
                if len(keys) >= about:
                    return keys, first + stride
                is_last = stride + 1 == table.strides
                end = table.records_size if is_last else table.first_record(stride + 1)
                cursor.end = table.first_record(stride)
                while cursor.end < end and cursor.advance():
                    key = cursor.copy_of_key()
                    if key.startswith(prefix):
                        keys.append(key)
            first += table.strides
        return keys, 0

    def close(self) -> None:
        """Let go of the maps. They are unmapped once the reads under way have ended."""
        self._tables = []

    @cython.cfunc
    @cython.final
    def _get(self, key: bytes, hashed: u64) -> bytes | None:
        table = self._shard(hashed)
        found = cython.declare(Record)
        if not table.locate(key, len(key), hashed, cython.address(found)):
            return None
        return table.value(found.value_at, found.end)

    @cython.cfunc
    @cython.final
    def _open_tables(self) -> list[Table]:
        if not self._tables:
            raise NightkvError("this snapshot is closed")
        return self._tables

    @cython.cfunc
    @cython.final
    @cython.inline
    def _shard(self, hashed: u64) -> Table:
        if not self._tables:
            self._open_tables()
        table: Table = cython.cast(Table, self._tables[shard_of(hashed, len(self._tables))])
        return table


@cython.cfunc
def wait_for(lookahead: Lookahead) -> None:
    """For a caller that has nothing else to do until its keys' blocks have been read."""
    lookahead.flush()
    if lookahead.absent is not None:
        read_in(lookahead.take_absent() or [])


@cython.cfunc
def hash_of(key: bytes) -> u64:
    digest: bytes = _key_digest(key)
    return raw.word(digest)


@cython.ccall
@cython.exceptval(check=False)
def shard_of(hashed: u64, shards: u64) -> u64:
    """Which of a version's tables has a key."""
    return (hashed >> 48) * shards >> 16


@cython.cfunc
def _strides_with(table: Table, prefix: bytes) -> tuple[i64, i64]:
    """The range of those whose first keys have this prefix."""
    stop = _past(prefix)
    return stride_of(table, prefix), stride_of(table, stop) if stop else table.strides


@cython.cfunc
def _past(prefix: bytes) -> bytes | None:
    """The first key beyond all that have this prefix."""
    stem = prefix.rstrip(b"\xff")
    if not stem:
        return None
    last = len(stem) - 1
    return stem[:last] + bytes([stem[last] + 1])


@cython.cfunc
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


@cython.cfunc
def checked_key(key: Any) -> bytes:
    encoded = _as_bytes(key)
    if not 0 < len(encoded) <= _MAX_KEY_BYTES:
        raise limits.key_error(encoded)
    return encoded


def members_of(shards: Shards, key: bytes) -> dict[bytes, bytes] | None:
    """For tests: each one's JSON as a server would find it, or None if there is no such object."""
    value = Value()
    if not (shards.find(key, len(key), 0, value) and value.open_object()):
        return None
    found = {}
    for number in range(value.members.count):
        if value.members.last_of_its_name(number) == number:
            member = value.members.at[number]
            text, size = value.member(number)
            found[member.name[: member.name_size]] = text[:size]
    return found
