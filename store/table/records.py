"""One table's records and indexes, read straight from its map.

Compiled code has no bounds checks, so `Table._touch` guards every read.
"""

import cython
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, i64, u32, u64

from . import layout
from .file import TableFile

_BLOCK_BITS = cython.declare(u64, layout.BLOCK_BITS)
_FRAME_HEADER = cython.declare(u64, 19)  # a value's first byte, and the longest of zstd's headers


@cython.cclass
class Table:
    file: TableFile
    data: Bytes
    is_compressed: cython.bint
    records_size: u64
    strides: u64
    _checked: Bytes
    _sparse_index_at: u64
    _hash_index_at: u64
    _checksums_at: u64
    _typical_record: u64
    _home_slots: u64
    _slot_size: u64
    _offset_bits: u64
    _offset_mask: u64
    _tag_mask: u64

    def __init__(self, file: TableFile) -> None:
        footer = file.footer
        self.file = file
        self.data = raw.address(file.data)
        self.is_compressed = footer.compressed
        self.records_size = footer.records_size
        self.strides = footer.strides
        self._checked = raw.address(file.checked)
        self._sparse_index_at = footer.sparse_index_at
        self._hash_index_at = footer.hash_index_at
        self._checksums_at = footer.checksums_at
        self._typical_record = min(1024, footer.records_size // max(1, footer.keys))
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
                self.file.check(block)
            block += 1

    # Records.

    @cython.cfunc
    def record(self, at: u64) -> tuple[u64, u64, u64]:
        """Where a record's key starts, where its value starts, and where it ends."""
        data = self.data
        self._touch(at, at + 2)
        key_size: u64 = data[at] & 127
        if data[at] & 128:
            at += 1
            key_size |= data[at] << 7
        value_size: u64 = 0
        for shift in range(0, 28, 7):
            at += 1
            self._touch(at, at + 1)
            value_size |= (data[at] & 127) << shift
            if data[at] < 128:
                break
        value_at = at + 1 + key_size
        self._touch(at, value_at)
        return at + 1, value_at, value_at + value_size

    @cython.cfunc
    def checked(self, start: u64, end: u64) -> Bytes:
        """These bytes, where they lie."""
        self._touch(start, end)
        return self.data + start

    @cython.cfunc
    def value(self, start: u64, end: u64) -> bytes:
        self._touch(start, end)
        value: bytes
        if not self.is_compressed or start == end:
            value = self.data[start:end]
        elif self.data[start]:
            value = self.file.expand(self.data[start + 1 : end])
        else:
            value = self.data[start + 1 : end]
        return value

    @cython.cfunc
    def value_size(self, start: u64, end: u64) -> u64:
        """The value itself is not read."""
        if not self.is_compressed or start == end:
            return end - start
        header_end = min(end, start + _FRAME_HEADER)
        self._touch(start, header_end)
        if self.data[start]:
            return self.file.expanded_size(self.data[start + 1 : header_end])
        return end - start - 1

    @cython.cfunc
    def prefetch_record(self, at: u64) -> None:
        raw.prefetch(self.data + at, self._typical_record)

    # The hash index.

    @cython.cfunc
    def find(self, key: bytes, hashed: u64) -> bytes | None:
        start, end = self.locate(key, hashed)
        return self.value(start, end) if start else None

    @cython.cfunc
    def locate(self, key: bytes, hashed: u64) -> tuple[u64, u64]:
        """Where the key's value starts and ends; zeros for a miss."""
        slot_at = self._home(hashed)
        raw.prefetch(self.data + slot_at, 64)  # a miss often probes on into the next cache line
        slot_at, offset = self._probe(slot_at, hashed)
        while offset:
            self.prefetch_record(offset)
            key_at, value_at, end = self.record(offset - 1)
            if raw.compare(self.data + key_at, value_at - key_at, key, len(key)) == 0:
                return value_at, end
            slot_at, offset = self._probe(slot_at + self._slot_size, hashed)
        return 0, 0

    @cython.cfunc
    def prefetch_slot(self, hashed: u64) -> None:
        raw.prefetch(self.data + self._home(hashed), 32)

    @cython.cfunc
    def prefetch_likely_record(self, hashed: u64) -> None:
        self.prefetch_record(self._probe(self._home(hashed), hashed)[1])

    @cython.cfunc
    @cython.final
    def _home(self, hashed: u64) -> u64:
        slot = cython.cast(u32, hashed) * self._home_slots >> 32
        return self._hash_index_at + slot * self._slot_size

    @cython.cfunc
    @cython.final
    def _probe(self, slot_at: u64, hashed: u64) -> tuple[u64, u64]:
        """The next slot with this hash's tag, and its record's offset plus one, or 0 at the end."""
        tag = (hashed >> 32) & self._tag_mask
        while True:
            self._touch(slot_at, slot_at + self._slot_size)
            slot = raw.word(self.data + slot_at)
            offset = slot & self._offset_mask
            if offset == 0 or (slot >> self._offset_bits) & self._tag_mask == tag:
                return slot_at, offset
            slot_at += self._slot_size

    # The sparse index.

    @cython.cfunc
    def first_record(self, stride: u64) -> u64:
        at = self._sparse_index_at + 8 * stride
        self._touch(at, at + 8)
        return raw.word(self.data + at)

    @cython.cfunc
    def prefetch_stride(self, stride: u64) -> None:
        raw.prefetch_line(self.data + self._sparse_index_at + 8 * stride)

    @cython.cfunc
    def step_past(self, at: u64, key: bytes) -> u64:
        """Where the next record starts if the one at `at` sorts before `key`, else 0."""
        if at >= self.records_size:
            return 0
        key_at, value_at, end = self.record(at)
        order: i64 = raw.compare(self.data + key_at, value_at - key_at, key, len(key))
        return end if order < 0 else 0
