"""One key's value, read where it lies: whole, or member by member."""

from typing import Any

import cython
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, Longs, i64, u64

from .buffer import Buffer
from .objects import Members
from .records import Table
from .rows import Shape


@cython.cclass
class Value:
    """It is pointed at one value after another, by one thread."""

    size: i64  # as readers get it
    members: Members  # after `open_object`
    _table: Table
    _start: u64
    _end: u64
    _decoded: bytes  # if it is not stored as it is read
    _own_members: Members | None
    _row: Bytes  # or NULL, if the object is stored as JSON
    _starts: Buffer  # of the row's values

    @cython.cfunc
    def point_at(self, table: Table, start: u64, end: u64) -> None:
        self._table = table
        self._start = start
        self._end = end
        self.size = table.value_size(start, end)

    @cython.cfunc
    def write(self, out: Buffer) -> None:
        Value.copy_to(self, out.add(self.size))

    @cython.cfunc
    def copy_to(self, target: Bytes) -> None:
        self._table.copy_value(self._start, self._end, target, self.size)

    @cython.cfunc
    def whole(self) -> Bytes:
        """Its `size` bytes, which last until it is pointed at another."""
        if self._table.is_plain(self._start, self._end):
            return self._table.checked(self._start, self._end)
        self._decoded = self._table.value(self._start, self._end)
        return self._decoded

    @cython.cfunc
    @cython.exceptval(-1)
    def open_object(self) -> cython.bint:
        """Find its `members`, and say whether it is a JSON object."""
        table = self._table
        if self._own_members is None:
            self._own_members = Members()
            self._starts = Buffer()
        shape: Shape | None = table.shape_of(self._start, self._end)
        if shape is None:
            self._row = cython.NULL
            self.members = self._own_members
            return self.members.split(self.whole(), self.size)
        self._row = table.checked(self._start, self._end)
        self.members = shape
        starts = cython.cast(Longs, self._starts.room(8 * (shape.count + 1)))
        table.check_row(shape.find_values(self._row, self._end - self._start, starts))
        return True

    @cython.cfunc
    @cython.exceptval(check=False)
    def member(self, number: i64) -> tuple[Bytes, i64]:
        """The JSON of one of `members`, and its size."""
        if self._row:
            starts = cython.cast(Longs, self._starts.start)
            return self._row + starts[number], starts[number + 1] - starts[number]
        member = self.members.at + number
        return self.members.text + member.start, member.end - member.start


def decoded_values(table: Table, starts: Any, ends: Any, cuts: Any, about: i64) -> tuple[Any, int]:
    """The first of these values, joined, until they pass `about` bytes; and their count.

    `cuts` gets where each ends, from its second place on.
    """
    start_of, end_of, cut_of = raw.longs(starts), raw.longs(ends), raw.longs(cuts)
    value = Value()
    joined = Buffer()
    count: i64 = 0
    most: i64 = len(starts)
    while count < most and joined.size < about:
        value.point_at(table, start_of[count], end_of[count])
        value.write(joined)
        count += 1
        cut_of[count] = joined.size
    return joined.view(), count
