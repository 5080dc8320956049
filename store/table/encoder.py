"""Columns of keys and values to a table's records, and its bytes to blocks with checksums."""

from array import array
from typing import Any, BinaryIO

import cython
from cython.cimports.libc.string import memcpy
from cython.cimports.nightkv.store.table import arrow, raw
from cython.cimports.nightkv.store.table.raw import Bytes, i64
from xxhash import xxh3_128

from ..errors import NightkvError
from ..limits import show_key
from ..storage.folder import HUGE_PAGE
from .layout import BLOCK_SIZE, block_checksum
from .lookup import hash_of
from .rows import RowEncoder
from .strings import Strings

_PAGE = cython.declare(i64, HUGE_PAGE)
_WRITEBACK = cython.declare(i64, 8 * HUGE_PAGE)
_AHEAD = cython.declare(i64, 8)  # rows to fetch before their use: sorted, they lie anywhere


def fill_hashes(column: Any, out: Any) -> None:
    keys = Strings(column)
    hashes = raw.words(out)
    for row in range(keys.count):
        keys.prefetch(row + _AHEAD)
        key, size = arrow.text_at(keys.rows, row)
        hashes[row] = hash_of(key[:size])


def first_of_other_size(column: Any, least: i64, most: i64) -> int | None:
    """The first row whose size is not within these."""
    texts = Strings(column)
    for row in range(texts.count):
        if not least <= arrow.text_at(texts.rows, row)[1] <= most:
            return row
    return None


@cython.cclass
class Encoder:
    """Writes in aligned pieces, so that the kernel can cache and map the file in huge pages."""

    size = cython.declare(i64, visibility="readonly")
    _file: BinaryIO
    _whole: xxh3_128
    _checksums: Any
    _page: Any
    _page_start: Bytes
    _last_key: bytes
    _rows: RowEncoder | None

    def __init__(self, file: BinaryIO, rows: RowEncoder | None) -> None:
        self._rows = rows
        self._file = file
        self._whole = xxh3_128()
        self._checksums = array("I")
        self._page = memoryview(bytearray(_PAGE))
        self._page_start = raw.address(self._page)
        self._last_key = b""

    def write(self, data: Any) -> None:
        self._copy(raw.address(data), memoryview(data).nbytes)

    def write_records(self, key_column: Any, value_column: Any, out: Any) -> None:
        """Each key must sort after the one before. `out` gets the records' offsets."""
        keys = Strings(key_column)
        values = Strings(value_column)
        offsets = raw.words(out)
        sizes = cython.declare(cython.uchar[20])
        last: Bytes = self._last_key
        last_size: i64 = len(self._last_key)
        for row in range(keys.count):
            keys.prefetch(row + _AHEAD)
            values.prefetch(row + _AHEAD)
            key, key_size = arrow.text_at(keys.rows, row)
            value, value_size = arrow.text_at(values.rows, row)
            if raw.compare(key, key_size, last, last_size) <= 0:
                shown = show_key(key[:key_size])
                raise NightkvError(f"the key {shown} is repeated or out of order")
            last = key
            last_size = key_size

            if self._rows is not None:
                value, value_size = self._rows.encode(value, value_size)
            offsets[row] = self.size
            end = _varint(_varint(sizes, key_size), value_size)
            self._copy(sizes, end - sizes)
            self._copy(key, key_size)
            self._copy(value, value_size)
        self._last_key = last[:last_size]

    def finish(self) -> bytes:
        """Append the blocks' checksums, and return the checksum of everything."""
        self._flush(self._page[: self.size % _PAGE])
        self._file.write(self._checksums)
        self._whole.update(self._checksums)
        return self._whole.digest()

    @cython.cfunc
    @cython.final
    def _copy(self, data: Bytes, size: i64) -> None:
        while size:
            at: i64 = self.size & (_PAGE - 1)
            part: i64 = min(size, _PAGE - at)
            memcpy(self._page_start + at, data, part)
            self.size += part
            data += part
            size -= part
            if at + part == _PAGE:
                self._flush(self._page)

    def _flush(self, page: Any) -> None:
        for at in range(0, len(page), BLOCK_SIZE):
            self._checksums.append(block_checksum(page[at : at + BLOCK_SIZE]))
        self._whole.update(page)
        self._file.write(page)
        if self.size % _WRITEBACK == 0:  # so that the last sync has little left to wait for
            raw.start_writeback(self._file.fileno())


@cython.cfunc
def _varint(target: Bytes, number: i64) -> Bytes:
    """Return where it ends."""
    while number >= 128:
        target[0] = number & 127 | 128
        target += 1
        number >>= 7
    target[0] = number
    return target + 1
