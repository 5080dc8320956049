"""One table's records and indexes, read straight from its map.

Compiled code has no bounds checks, so `Table._touch` guards every read.
"""

import mmap
from typing import Any

import cython
from cython.cimports.cpython.buffer import PyBUF_READ
from cython.cimports.cpython.bytes import PyBytes_FromStringAndSize
from cython.cimports.cpython.memoryview import PyMemoryView_FromMemory
from cython.cimports.libc.string import memcpy
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, i64, u32, u64

from .. import limits
from ..errors import DamagedError
from . import layout
from .file import TableFile
from .rows import IS_ROW, Shape, shape_number, shapes_in

Record = cython.struct(key_at=u64, value_at=u64, end=u64)

_RECORD_HEADER = cython.declare(u64, 6)  # at most
_BLOCK_BITS = cython.declare(u64, layout.BLOCK_BITS)
_FRAME_HEADER = cython.declare(u64, 19)  # a value's first byte, and the longest of zstd's headers
_block_checksum = cython.declare(object, layout.block_checksum)
_MAX_VALUE_BYTES = cython.declare(u64, limits.MAX_VALUE_BYTES)
_PAGE = cython.declare(u64, mmap.PAGESIZE)
_ONE_READ = cython.declare(u64, 128 << 10)  # as much as any disk is asked for at once
_PROBES_PER_ABSENCE = cython.declare(i64, 64)  # which take about as long as one read of the disk
_MOST_PROBES = cython.declare(i64, 50_000)


@cython.cclass
class Residence:
    """What is known of whether a version's tables are in memory."""

    probes: i64  # lookups that are still to ask the kernel

    @cython.cfunc
    def note_absence(self) -> None:
        self.probes = min(self.probes + _PROBES_PER_ABSENCE, _MOST_PROBES)


@cython.cclass
class Table:
    file = cython.declare(object, visibility="readonly")
    data: Bytes
    residence: Residence
    records_size: u64
    strides: u64
    _is_compressed: cython.bint
    _has_rows: cython.bint
    _shapes: list[Shape] | None  # they are read at the first row
    _expand: Any  # it is made at the first value that is compressed
    _is_local: cython.bint
    _flags: mmap.mmap
    _checked: Bytes
    _sparse_index_at: u64
    _hash_index_at: u64
    _checksums_at: u64
    _mean_record: u64
    _typical_record: u64  # as much of it as is prefetched
    _home_slots: u64
    _slot_size: u64
    _offset_bits: u64
    _offset_mask: u64
    _tag_mask: u64

    def __init__(self, file: TableFile, residence: Residence | None = None) -> None:
        footer = file.footer
        self.file = file
        self.data = raw.address(file.data)
        self.residence = residence or Residence()
        self._is_compressed = footer.codec == layout.ZSTD
        self._has_rows = footer.codec == layout.ROWS
        self.records_size = footer.records_size
        self.strides = footer.strides
        # One flag a block. The kernel supplies these zeros page by page, as they are touched.
        self._flags = mmap.mmap(-1, layout.blocks_in(footer.checksums_at), flags=mmap.MAP_PRIVATE)
        self._checked = raw.address(self._flags)
        self._is_local = file.is_local
        self._sparse_index_at = footer.sparse_index_at
        self._hash_index_at = footer.hash_index_at
        self._checksums_at = footer.checksums_at
        self._mean_record = footer.records_size // max(1, footer.keys)
        self._typical_record = min(1024, self._mean_record)
        self._home_slots = footer.home_slots
        self._slot_size, offset_bits, tag_bits = layout.slot_shape(footer.records_size)
        self._offset_bits = offset_bits
        self._offset_mask = (1 << offset_bits) - 1
        self._tag_mask = (1 << tag_bits) - 1

    @cython.cfunc
    @cython.final
    @cython.inline
    def _touch(self, start: u64, end: u64) -> None:
        """Make sure that these bytes exist and have passed their checksums."""
        block = start >> _BLOCK_BITS
        is_one_block: cython.bint = end <= self._checksums_at and end >> _BLOCK_BITS == block
        if not (is_one_block and start < end and self._checked[block]):
            self._check(start, end)

    @cython.cfunc
    @cython.final
    def _check(self, start: u64, end: u64) -> None:
        if end > self._checksums_at or start > end:
            raise self.file.damaged("an offset points outside the table")
        block: u64 = start >> _BLOCK_BITS
        while block << _BLOCK_BITS < end:
            if not self._checked[block]:
                self._expect(block << _BLOCK_BITS, 1 << _BLOCK_BITS)  # one read, not one a page
                self._check_block(block)
            block += 1

    @cython.cfunc
    @cython.final
    def _check_block(self, block: u64) -> None:
        start = block << _BLOCK_BITS
        size = min(1 << _BLOCK_BITS, self._checksums_at - start)
        checksum_at = self._checksums_at + 4 * block
        if not self._is_local:
            self.file.need(start, start + size)
            self.file.need(checksum_at, checksum_at + 4)
        view = PyMemoryView_FromMemory(
            cython.cast(cython.p_char, self.data + start), size, PyBUF_READ
        )
        checksum: u32 = _block_checksum(view)
        if checksum != cython.cast(u32, raw.word(self.data + checksum_at)):
            raise self.file.damaged(f"the checksum of the block at byte {start:,} does not match")
        self._checked[block] = 1

    @cython.cfunc
    @cython.final
    @cython.exceptval(check=False)
    def _expect(self, start: u64, size: u64) -> cython.void:
        """Have the kernel start to read these bytes."""
        raw.madvise(self.data + start - start % _PAGE, size + start % _PAGE, raw.MADV_WILLNEED)

    # Records.

    @cython.cfunc
    def record(self, at: u64, found: cython.pointer[Record]) -> None:
        """Its key has been checked, and its value has not."""
        data = self.data
        self._touch(at, at + _RECORD_HEADER)
        key_size: u64 = data[at] & 127
        if data[at] & 128:
            at += 1
            key_size |= data[at] << 7
        value_size: u64 = 0
        for shift in range(0, 28, 7):
            at += 1
            value_size |= (data[at] & 127) << shift
            if data[at] < 128:
                break
        found.key_at = at + 1
        found.value_at = found.key_at + key_size
        found.end = found.value_at + value_size
        self._touch(at, found.value_at)

    @cython.cfunc
    @cython.exceptval(cython.NULL)
    def checked(self, start: u64, end: u64) -> Bytes:
        """These bytes, where they lie."""
        self._touch(start, end)
        return self.data + start

    @cython.cfunc
    def prefetch_record(self, at: u64) -> None:
        raw.prefetch(self.data + at, self._typical_record)

    # Values, each by where it starts and ends as it is stored.

    @cython.ccall
    def value(self, start: u64, end: u64) -> bytes:
        if self._is_compressed:
            return self._expanded(start, end)
        value: bytes
        if not self._has_rows:
            value = Table.checked(self, start, end)[: end - start]
            return value
        size = Table.value_size(self, start, end)
        value = PyBytes_FromStringAndSize(cython.NULL, size)
        Table.copy_value(self, start, end, value, size)
        return value

    @cython.cfunc
    @cython.exceptval(-1)
    def value_size(self, start: u64, end: u64) -> i64:
        """No more than its first bytes are read."""
        if end > self.records_size:
            raise self.file.damaged("a value ends outside the records")
        if not (self._has_rows or self._is_compressed):
            return end - start
        shape = Table.shape_of(self, start, end)
        if shape is not None:
            size = shape.size_of(self.data[start], end - start)
            Table.check_row(self, size >= 0)
            return size
        if not self._is_compressed or start == end:
            return end - start
        self._touch(start, min(end, start + _FRAME_HEADER))
        return self._size_in_frame(start + 1, end) if self.data[start] else end - start - 1

    @cython.cfunc
    def copy_value(self, start: u64, end: u64, target: Bytes, size: i64) -> None:
        """`size` is its `value_size`."""
        self._touch(start, end)
        shape: Shape | None = Table.shape_of(self, start, end) if self._has_rows else None
        if shape is not None:
            Table.check_row(self, shape.assemble(self.data + start, end - start, target))
        elif self._is_compressed:
            expanded = self._expanded(start, end)
            memcpy(target, cython.cast(Bytes, expanded), min(size, len(expanded)))
        else:
            memcpy(target, self.data + start, size)

    @cython.cfunc
    @cython.exceptval(-1)
    def is_plain(self, start: u64, end: u64) -> cython.bint:
        """Whether it is stored as readers get it."""
        return not self._is_compressed and Table.shape_of(self, start, end) is None

    @cython.cfunc
    def shape_of(self, start: u64, end: u64) -> Shape | None:
        """If it is a row."""
        if not self._has_rows or start == end:
            return None
        self._touch(start, start + 1)
        if not self.data[start] & IS_ROW:
            return None
        if self._shapes is None:
            self._shapes = shapes_in(self._dictionary())
        number = shape_number(self.data[start])
        Table.check_row(self, number < len(self._shapes))
        shape: Shape = self._shapes[number]
        return shape

    @cython.cfunc
    def check_row(self, holds: cython.bint) -> None:
        if not holds:
            raise self.file.damaged("a row does not fit its shape")

    @cython.cfunc
    @cython.final
    def _expanded(self, start: u64, end: u64) -> bytes:
        """It has its `value_size`, or zstd refuses it."""
        self._touch(start, end)
        value: bytes = self.data[min(start + 1, end) : end]
        if start < end and self.data[start]:
            self._size_in_frame(start + 1, end)  # as zstd would set aside whatever it claims
            if self._expand is None:
                self._expand = self.file.expander(self._dictionary())
            value = self._expand(value)
        return value

    @cython.cfunc
    @cython.final
    def _size_in_frame(self, start: u64, end: u64) -> u64:
        """As RFC 8878 has it. To ask the library would take half as long as expanding the value."""
        descriptor = self.data[start]
        width: u64 = 1 << (descriptor >> 6)
        has_window: u64 = not descriptor & 32
        size: u64 = 0
        memcpy(cython.address(size), self.data + start + 1 + has_window, width)
        if width == 2:
            size += 256
        is_as_written = not descriptor & 3 and not (has_window and width == 1)
        if not is_as_written or start + 1 + has_window + width > end or size > _MAX_VALUE_BYTES:
            raise self.file.damaged("a compressed value does not state a sound size")
        return size

    @cython.cfunc
    @cython.final
    def _dictionary(self) -> bytes:
        self._touch(self.records_size, self._sparse_index_at)
        dictionary: bytes = self.data[self.records_size : self._sparse_index_at]
        return dictionary

    # The hash index.

    @cython.cfunc
    @cython.exceptval(-1)
    def locate(
        self, key: Bytes, size: i64, hashed: u64, found: cython.pointer[Record]
    ) -> cython.bint:
        """Say whether the key has a record."""
        slot_at = self._probe(self._home(hashed), hashed)
        while offset := self._offset_in(slot_at):
            raw.prefetch(self.data + offset, self._typical_record)  # unless it was looked ahead
            Table.record(self, offset - 1, found)
            is_as_long: cython.bint = found.value_at - found.key_at == size
            if is_as_long and raw.is_same(self.data + found.key_at, key, size):
                return True
            slot_at = self._probe(slot_at + self._slot_size, hashed)
        return False

    @cython.cfunc
    @cython.exceptval(check=False)
    def prefetch_slot(self, hashed: u64) -> cython.void:
        slot_at = self._home(hashed)
        raw.prefetch(self.data + slot_at, 16)
        raw.prefetch_line(self._checked + (slot_at >> _BLOCK_BITS))

    @cython.cfunc
    @cython.exceptval(check=False)
    def prefetch_likely_record(self, hashed: u64) -> u64:
        """Give a place in it, or for a miss in its slot."""
        slot_at = self._home(hashed)
        tag = (hashed >> 32) & self._tag_mask
        offset: u64 = 0
        while slot_at < self._checksums_at:  # unchecked bytes will do for a hint
            offset = self._offset_in(slot_at)
            if not offset or self._tag_in(slot_at) == tag:
                break
            slot_at += self._slot_size
        if not 0 < offset < self.records_size:
            return slot_at
        raw.prefetch_line(self._checked + (offset >> _BLOCK_BITS))
        raw.prefetch(self.data + offset - 1, self._typical_record)
        return offset

    @cython.cfunc
    @cython.final
    @cython.exceptval(check=False)
    def _home(self, hashed: u64) -> u64:
        slot = cython.cast(u32, hashed) * self._home_slots >> 32
        return self._hash_index_at + slot * self._slot_size

    @cython.cfunc
    @cython.final
    @cython.inline
    @cython.exceptval(-1)
    def _probe(self, slot_at: u64, hashed: u64) -> u64:
        """The next slot that has this hash's tag, or is empty."""
        tag = (hashed >> 32) & self._tag_mask
        while True:
            self._touch(slot_at, slot_at + self._slot_size)
            if not self._offset_in(slot_at) or self._tag_in(slot_at) == tag:
                return slot_at
            slot_at += self._slot_size

    @cython.cfunc
    @cython.final
    @cython.exceptval(check=False)
    def _offset_in(self, slot_at: u64) -> u64:
        """That of a slot's record, plus one. It is 0 if the slot is empty."""
        return raw.word(self.data + slot_at) & self._offset_mask

    @cython.cfunc
    @cython.final
    @cython.exceptval(check=False)
    def _tag_in(self, slot_at: u64) -> u64:
        return (raw.word(self.data + slot_at) >> self._offset_bits) & self._tag_mask

    # The disk. A span is a start and a size.

    @cython.ccall
    def start_reading(
        self, hashed: u64, is_whole: cython.bint, arrived: tuple[int, int] | None = None
    ) -> tuple[int, int] | None:
        """Ask for the first span that a key's lookup would wait for, and give it.

        What comes before it is checked. The span that has `arrived` is known to be there.
        Unless it `is_whole`, the value is wanted only as far as its size.
        """
        found = cython.declare(Record)
        try:
            slot_at = self._home(hashed)
            if span := self._absent(slot_at, slot_at + 64, arrived):
                return span
            offset = self._offset_in(self._probe(slot_at, hashed))
            if not offset:
                return None
            typical = min(self._mean_record, _ONE_READ) if is_whole else self._typical_record
            typical_end = offset + typical + _RECORD_HEADER
            if span := self._absent(offset - 1, typical_end, arrived):
                return span
            if not is_whole:
                return None
            Table.record(self, offset - 1, cython.address(found))
            return self._absent(typical_end, found.end, arrived)
        except DamagedError:
            return None  # the lookup will meet it too

    @cython.ccall
    def is_in_memory(self, start: u64, size: u64) -> cython.bint:
        """Linux tells only a process that owns the file, or may write it. Others get a yes."""
        pages = cython.declare(cython.uchar[64])
        at: u64 = start - start % _PAGE
        while at < start + size:
            count = min(64, (start + size - at + _PAGE - 1) // _PAGE)
            if raw.mincore(self.data + at, count * _PAGE, pages):
                break
            for page in range(count):
                if not pages[page] & 1:
                    return False
            at += count * _PAGE
        return True

    def read_in(self, start: u64, size: u64) -> None:
        """Wait for a span that `start_reading` gave. Other threads run meanwhile."""
        end = start + size
        while start < end:
            if size > _ONE_READ:
                self._expect(start, min(2 * _ONE_READ, end - start))
            piece_end = min(end, start + _ONE_READ)
            with cython.nogil:
                while start < piece_end:
                    raw.touch(self.data + start)
                    start += _PAGE

    @cython.cfunc
    @cython.final
    def _absent(
        self, start: u64, end: u64, arrived: tuple[int, int] | None
    ) -> tuple[int, int] | None:
        """These bytes' blocks, or else their checksums, unless they are in memory."""
        end = min(end, self._checksums_at)
        if start >= end:
            return None
        first = start >> _BLOCK_BITS
        count = ((end - 1) >> _BLOCK_BITS) - first + 1
        start = first << _BLOCK_BITS
        size = min(count << _BLOCK_BITS, self._checksums_at - start)
        is_known = arrived is not None and arrived[0] <= start and start + size <= sum(arrived)
        if not is_known and not Table.is_in_memory(self, start, size):
            self.residence.note_absence()
            self._expect(start, size)
            return start, size

        # The rest of a large value is checked as it is used, as this must be quick.
        for block in range(first, first + min(count, _ONE_READ >> _BLOCK_BITS)):
            if not self._checked[block]:
                checksum_at = self._checksums_at + 4 * block
                if not Table.is_in_memory(self, checksum_at, 4):
                    self._expect(checksum_at, 4)
                    return checksum_at, 4
                self._check_block(block)
        return None

    # The sparse index.

    @cython.cfunc
    @cython.exceptval(-1)
    def first_record(self, stride: u64) -> u64:
        at = self._sparse_index_at + 8 * stride
        self._touch(at, at + 8)
        return raw.word(self.data + at)

    @cython.cfunc
    def prefetch_stride(self, stride: u64) -> None:
        raw.prefetch_line(self.data + self._sparse_index_at + 8 * stride)

    @cython.cfunc
    @cython.exceptval(-1)
    def step_past(self, at: u64, key: bytes) -> u64:
        """Where the next record starts if the one at `at` sorts before `key`, else 0."""
        if at >= self.records_size:
            return 0
        found = cython.declare(Record)
        Table.record(self, at, cython.address(found))
        key_size = found.value_at - found.key_at
        order: i64 = raw.compare(self.data + found.key_at, key_size, key, len(key))
        return found.end if order < 0 else 0
