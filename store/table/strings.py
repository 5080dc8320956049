"""A Polars column of text or bytes, read where it lies."""

from typing import Any

import cython
from cython.cimports.cpython.pycapsule import PyCapsule_GetPointer
from cython.cimports.nightkv.store.table import arrow, raw
from cython.cimports.nightkv.store.table.arrow import (
    ArrowArray,
    ArrowArrayStream,
    ArrowSchema,
    View,
    Views,
)
from cython.cimports.nightkv.store.table.raw import Bytes, i64


@cython.cclass
class Strings:
    """`text_at(rows, row)` gives where one starts, and its size, for as long as this lives."""

    rows: Views
    count: i64
    _array: ArrowArray

    def __init__(self, column: Any) -> None:
        capsule = column.rechunk().__arrow_c_stream__()
        pointer = PyCapsule_GetPointer(capsule, "arrow_array_stream")
        stream = cython.cast(cython.pointer[ArrowArrayStream], pointer)
        if column.has_nulls() or _format_of(stream) not in (b"vz", b"vu"):
            raise TypeError(f"expected text or bytes without nulls, not {column.dtype}")
        if stream.get_next(stream, cython.address(self._array)):
            raise MemoryError
        if self._array.release:  # else the stream is empty
            self.count = self._array.length
            first = cython.cast(cython.pointer[View], self._array.buffers[1])
            self.rows.views = first + self._array.offset
            self.rows.buffers = cython.cast(cython.pointer[Bytes], self._array.buffers + 2)

    def __dealloc__(self) -> None:
        if self._array.release:
            self._array.release(cython.address(self._array))

    @cython.cfunc
    def prefetch_place(self, row: i64) -> None:
        """Of where the row lies, which `text_at` and `prefetch` must first read."""
        raw.prefetch_line(self.rows.views + row)

    @cython.cfunc
    def prefetch(self, row: i64) -> None:
        """A row past the end is harmless."""
        if row < self.count:
            data, size = arrow.text_at(self.rows, row)
            raw.prefetch(data, min(size, 512))


@cython.cfunc
def _format_of(stream: cython.pointer[ArrowArrayStream]) -> bytes:
    schema = cython.declare(ArrowSchema)
    if stream.get_schema(stream, cython.address(schema)):
        raise MemoryError
    code: bytes = schema.format
    schema.release(cython.address(schema))
    return code
