"""A connection's input, in one piece, so that a parser can read it where it lies."""

import cython
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, i64


@cython.cclass
class Received:
    """Usually it is just what the socket gave. Only what has to wait for more is copied."""

    start: Bytes  # it moves whenever anything is added or dropped
    size: i64
    _given: bytes | None
    _kept: bytearray | None

    @cython.ccall
    def add(self, data: bytes) -> None:
        if not self.size:
            self._given = data
            self.start = data
            self.size = len(data)
            return
        kept = self._keep()
        kept += data
        self.start = raw.address(kept)
        self.size = len(kept)

    @cython.cfunc
    def drop(self, size: i64) -> None:
        """From its start."""
        self.start += size
        self.size -= size
        if not self.size:
            self._given = self._kept = None
        elif size:
            kept = self._keep()
            del kept[: len(kept) - self.size]
            self.start = raw.address(kept)

    @cython.cfunc
    def _keep(self) -> bytearray:
        if self._kept is None:
            self._kept = bytearray(self.start[: self.size])
            self._given = None
        return self._kept
