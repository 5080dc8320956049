"""Bytes that are written piece by piece, without an object for each."""

import cython
from cython.cimports.libc.string import memcpy
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, i64, u64


@cython.cclass
class Buffer:
    start: Bytes  # it moves as the buffer grows
    size: i64
    capacity: i64
    _memory: bytearray

    def __init__(self) -> None:
        self._memory = bytearray()

    @cython.cfunc
    @cython.exceptval(cython.NULL)
    def room(self, size: i64) -> Bytes:
        """Where `size` more bytes may be written. The caller adds what it used to `self.size`."""
        if self.size + size >= self.capacity:
            self._grow(size)
        return self.start + self.size

    @cython.cfunc
    def _grow(self, size: i64) -> None:
        self._memory.resize(max(self.size + size + 256, 2 * self.size))
        self.capacity = len(self._memory)
        self.start = raw.address(self._memory)

    @cython.cfunc
    @cython.exceptval(cython.NULL)
    def add(self, size: i64) -> Bytes:
        """Make it longer, and give the new bytes for the caller to fill."""
        target = Buffer.room(self, size)
        self.size += size
        return target

    @cython.cfunc
    def copy(self, data: Bytes, size: i64) -> None:
        memcpy(Buffer.add(self, size), data, size)

    @cython.cfunc
    def write(self, data: bytes) -> None:
        memcpy(Buffer.add(self, len(data)), cython.cast(Bytes, data), len(data))

    @cython.cfunc
    def write_number(self, number: u64) -> None:
        end = raw.paste_number(Buffer.room(self, 20), number)
        self.size = end - self.start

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
