"""Bytes that are written piece by piece, without an object for each."""

import cython
from cython.cimports.libc.string import memcpy
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, i64


@cython.cclass
class Buffer:
    start: Bytes  # it moves as the buffer grows
    size: i64
    _capacity: i64
    _memory: bytearray

    def __init__(self) -> None:
        self._memory = bytearray()

    @cython.cfunc
    def room(self, size: i64) -> Bytes:
        """Where `size` more bytes may be written. The caller adds what it used to `self.size`."""
        if self.size + size >= self._capacity:
            self._memory.resize(max(self.size + size + 512, 2 * self.size))
            self._capacity = len(self._memory)
            self.start = raw.address(self._memory)
        return self.start + self.size

    @cython.cfunc
    def copy(self, data: Bytes, size: i64) -> None:
        memcpy(self.room(size), data, size)
        self.size += size

    @cython.cfunc
    def write(self, data: bytes) -> None:
        self.copy(data, len(data))

    @cython.cfunc
    def copy_of_all(self) -> bytes:
        copy: bytes = self.start[: self.size]
        return copy

    @cython.cfunc
    def take(self) -> bytes:
        """All that was written, after which it is empty again."""
        taken = self.copy_of_all()
        self.size = 0
        return taken

    @cython.cfunc
    def view(self) -> object:
        """All that was written, where it lies. Nothing more may be written after this."""
        return memoryview(self._memory)[: self.size]
