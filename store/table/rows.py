"""The codec for JSON objects that have the same members: their names are stored once a table.

A shape is such an object's text with a 0 for each value. A row is a byte that names its shape,
its values' sizes, and the values. No JSON starts with such a byte, so the rest is stored as it is.
"""

import struct
from typing import Any

import cython
from cython.cimports.libc.string import memcpy
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, i64

from ..errors import NightkvError
from .buffer import Buffer
from .objects import Members

# A row's first byte has these bits, and its shape's number below them.
IS_ROW = cython.declare(i64, 0x80)
_IS_WIDE = cython.declare(i64, 0x40)  # its sizes have two bytes each, not one
_MOST_SHAPES = cython.declare(i64, 64)
_LONGEST_SHAPE = cython.declare(i64, 1 << 20)
_MOST_CANDIDATES = cython.declare(i64, 4 << 20)  # bytes of shapes that have been seen once

_SIZE = struct.Struct("<I")


@cython.cclass
class Shape(Members):
    """Its methods take a row as it is stored, and check it."""

    spelled: bytes
    _padded: bytes  # for `_copy`, which may read past its end

    @cython.cfunc
    def learn(self, spelled: bytes) -> cython.bint:
        """Say whether this is a shape."""
        self.spelled = spelled
        self._padded = spelled + bytes(16)
        if not self.split(self._padded, len(spelled)):
            return False
        values: i64 = 0
        for number in range(self.count):
            values += self.at[number].end - self.at[number].start
        return values == self.count

    @cython.cfunc
    @cython.exceptval(check=False)
    def size_of(self, first_byte: i64, size: i64) -> i64:
        """Of the row's JSON, or -1 if the row is too short."""
        values = size - self._header_size(first_byte)
        return len(self.spelled) - self.count + values if values >= 0 else -1

    @cython.cfunc
    @cython.exceptval(check=False)
    def find_values(self, row: Bytes, size: i64, starts: cython.pointer[i64]) -> cython.bint:
        """Fill in where each value starts, and where the last ends. Say whether that adds up."""
        at: i64 = self._header_size(row[0])
        if at > size:
            return False
        is_wide: cython.bint = row[0] & _IS_WIDE
        for number in range(self.count):
            starts[number] = at
            at += _size_at(row, number, is_wide)
        starts[self.count] = at
        return at == size

    @cython.cfunc
    @cython.exceptval(check=False)
    def assemble(self, row: Bytes, size: i64, target: Bytes) -> cython.bint:
        """Write the row's JSON, for which `size_of` gave the room. Say whether it added up."""
        is_wide: cython.bint = row[0] & _IS_WIDE
        value = row + self._header_size(row[0])
        row_end = row + size
        target_end = target + self.size_of(row[0], size)
        text = self.text
        members = self.at
        done: i64 = 0  # of the shape's text
        for number in range(self.count):
            name_size = members[number].start - done
            value_size = _size_at(row, number, is_wide)
            if value_size > row_end - value:
                return False
            _copy(target, target_end, text + done, name_size)
            _copy(target + name_size, target_end, value, value_size)
            target += name_size + value_size
            value += value_size
            done += name_size + 1
        memcpy(target, text + done, len(self.spelled) - done)
        return value == row_end

    @cython.cfunc
    @cython.final
    @cython.exceptval(check=False)
    def _header_size(self, first_byte: i64) -> i64:
        return 1 + (2 * self.count if first_byte & _IS_WIDE else self.count)


@cython.cfunc
@cython.exceptval(check=False)
def shape_number(first_byte: i64) -> i64:
    return first_byte & (_MOST_SHAPES - 1)


@cython.cfunc
def shapes_in(dictionary: bytes) -> list[Shape]:
    """As far as they make sense."""
    shapes = []
    at = 0
    while at + _SIZE.size <= len(dictionary):
        start = at + _SIZE.size
        at = start + _SIZE.unpack_from(dictionary, at)[0]
        shape = Shape()
        if not shape.learn(dictionary[start:at]):
            break
        shape.make_index()  # now, as threads will share it
        shapes.append(shape)
    return shapes


@cython.cclass
class RowEncoder:
    """Takes a table's values in order. A shape gets its number when it is seen a second time."""

    _members: Members  # of the value at hand
    _row: Buffer
    _shapes: list[Shape]
    _numbers: dict[bytes, int]
    _latest: i64
    _candidates: set[bytes]
    _candidates_size: i64

    def __init__(self) -> None:
        self._members = Members()
        self._row = Buffer()
        self._shapes = []
        self._numbers = {}
        self._latest = -1
        self._candidates = set()

    def dictionary(self) -> bytes:
        """The shapes. If there are none, no value was changed."""
        return b"".join([_SIZE.pack(len(spelled)) + spelled for spelled in self._numbers])

    @cython.cfunc
    def encode(self, value: Bytes, size: i64) -> tuple[Bytes, i64]:
        """What to store for a value. It lasts until the next call."""
        if size and value[0] & IS_ROW:
            raise NightkvError("a value that is to be stored as JSON is none")
        members = self._members
        if not (members.split(value, size) and members.count):
            return value, size
        longest: i64 = 0
        for number in range(members.count):
            longest = max(longest, members.at[number].end - members.at[number].start)
        if longest >> 16 or not (self._has_latest_shape(size) or self._find_shape(size)):
            return value, size

        width: i64 = 2 if longest >> 8 else 1
        row = self._row.room(1 + width * members.count + size)
        row[0] = IS_ROW | self._latest | (_IS_WIDE if width == 2 else 0)
        end = row + 1 + width * members.count
        for number in range(members.count):
            value_size: i64 = members.at[number].end - members.at[number].start
            memcpy(row + 1 + width * number, cython.address(value_size), width)
            memcpy(end, value + members.at[number].start, value_size)
            end += value_size
        return row, end - row

    @cython.cfunc
    @cython.final
    def _has_latest_shape(self, size: i64) -> cython.bint:
        if self._latest < 0:
            return False
        members = self._members
        shape: Shape = self._shapes[self._latest]
        if shape.count != members.count:
            return False
        for number in range(members.count + 1):
            ours, our_size = _before_value(members, number, size)
            its, its_size = _before_value(shape, number, len(shape.spelled))
            if our_size != its_size or not raw.is_same(ours, its, our_size):
                return False
        return True

    @cython.cfunc
    @cython.final
    def _find_shape(self, size: i64) -> cython.bint:
        """Make the value's shape the latest, if it has a number or can get one."""
        for number in range(self._members.count + 1):
            between, between_size = _before_value(self._members, number, size)
            self._row.copy(between, between_size)
            self._row.write(b"0")
        self._row.size -= 1
        spelled = self._row.take()
        known: Any = self._numbers.get(spelled)
        if known is None and self._is_worth_a_number(spelled):
            shape = Shape()
            shape.learn(spelled)
            known = self._numbers[spelled] = len(self._shapes)
            self._shapes.append(shape)
        if known is not None:
            self._latest = known
        return known is not None

    @cython.cfunc
    @cython.final
    def _is_worth_a_number(self, spelled: bytes) -> cython.bint:
        if len(self._shapes) == _MOST_SHAPES or len(spelled) > _LONGEST_SHAPE:
            return False
        if spelled in self._candidates:
            return True
        if self._candidates_size > _MOST_CANDIDATES:
            self._candidates.clear()
            self._candidates_size = 0
        self._candidates.add(spelled)
        self._candidates_size += len(spelled) + 100  # with Python's own share
        return False


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _before_value(members: Members, number: i64, size: i64) -> tuple[Bytes, i64]:
    """The text since the value before. After the last value, it is the rest of the object."""
    start = members.at[number - 1].end if number else 0
    end = members.at[number].start if number < members.count else size
    return members.text + start, end - start


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _size_at(row: Bytes, number: i64, is_wide: cython.bint) -> i64:
    if is_wide:
        return row[1 + 2 * number] | row[2 + 2 * number] << 8
    return row[1 + number]


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _copy(target: Bytes, target_end: Bytes, source: Bytes, size: i64) -> cython.void:
    """A fixed size is many times quicker. It may read past a row, but never past the footer."""
    if size <= 16 and target + 16 <= target_end:
        memcpy(target, source, 16)
    else:
        memcpy(target, source, size)
