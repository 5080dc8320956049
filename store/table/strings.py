"""A Polars column of text or bytes, read where it lies."""

from typing import Any

import cython
from cython.cimports.cpython.pycapsule import PyCapsule_GetPointer
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.arrow import (
    ArrowArray,
    ArrowArrayStream,
    ArrowSchema,
    View,
)
from cython.cimports.nightkv.store.table.raw import Bytes, i64

_INLINE = cython.declare(i64, 12)


@cython.cclass
class Strings:
    count: i64
    _views: cython.pointer[View]
    _buffers: cython.pointer[Bytes]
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
            self._views = first + self._array.offset
            self._buffers = cython.cast(cython.pointer[Bytes], self._array.buffers + 2)

    def __dealloc__(self) -> None:
        if self._array.release:
            self._array.release(cython.address(self._array))

    @cython.cfunc
    def get(self, row: i64) -> tuple[Bytes, i64]:
        """Where it starts, and its size."""
        view = self._views + row
        if view.size <= _INLINE:
            return cython.cast(Bytes, cython.address(view.prefix)), view.size
        return self._buffers[view.buffer] + view.offset, view.size

    @cython.cfunc
    def prefetch_place(self, row: i64) -> None:
        """Of where the row lies, which `get` and `prefetch` must first read."""
        raw.prefetch_line(self._views + row)

    @cython.cfunc
    def prefetch(self, row: i64) -> None:
        """A row past the end is harmless."""
        if row < self.count:
            data, size = self.get(row)
            raw.prefetch(data, min(size, 512))


@cython.cfunc
def _format_of(stream: cython.pointer[ArrowArrayStream]) -> bytes:
    schema = cython.declare(ArrowSchema)
    if stream.get_schema(stream, cython.address(schema)):
        raise MemoryError
    code: bytes = schema.format
    schema.release(cython.address(schema))
    return code
