"""Bytes that are written piece by piece, without an object for each."""

import cython
from cython.cimports.cpython.mem import PyMem_Free, PyMem_Realloc
from cython.cimports.libc.string import memcpy
from cython.cimports.nightkv.store.table.raw import Bytes, i64


@cython.cclass
class Buffer:
    data: Bytes
    size: i64
    _capacity: i64

    def __dealloc__(self) -> None:
        PyMem_Free(self.data)

    @cython.cfunc
    def room(self, size: i64) -> Bytes:
        """Where `size` more bytes may be written. The caller adds what it used to `self.size`."""
        if self.size + size >= self._capacity:
            capacity = 2 * (self.size + size) + 512
            data = cython.cast(Bytes, PyMem_Realloc(self.data, capacity))
            if not data:
                raise MemoryError
            self.data = data
            self._capacity = capacity
        return self.data + self.size

    @cython.cfunc
    def copy(self, data: Bytes, size: i64) -> None:
        memcpy(self.room(size), data, size)
        self.size += size

    @cython.cfunc
    def write(self, data: bytes) -> None:
        self.copy(data, len(data))

    @cython.cfunc
    def take(self) -> bytes:
        """All that was written, after which it is empty again."""
        size = self.size
        self.size = 0
        taken: bytes = self.data[:size]
        return taken
