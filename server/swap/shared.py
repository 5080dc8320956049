"""A JSON document that a server's processes share."""

import fcntl
import json
import mmap
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.reduction import DupFd
from typing import Any

_HEADER = 16  # the generation and the document's length


class SharedDocument:
    """It lives in a file without a name, under locks that end with their process.

    So `kill -9` leaves nothing behind and nobody waiting. `generation[0]` rises with each change,
    and costs a reader one memory access.
    """

    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None:
            descriptor = _nameless_file()
            os.ftruncate(descriptor, _HEADER)
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False
        self._threads = threading.Lock()
        self.generation = memoryview(mmap.mmap(descriptor, _HEADER)).cast("Q")

    def __reduce__(self) -> tuple[Any, ...]:
        return _attached, (DupFd(self._descriptor),)

    def read(self) -> tuple[int, dict[str, Any]]:
        with self._locked(fcntl.LOCK_SH):
            return self.generation[0], self._document()

    @contextmanager
    def editing(self) -> Iterator[dict[str, Any]]:
        with self._locked(fcntl.LOCK_EX):
            document = self._document()
            yield document
            data = json.dumps(document).encode()  # unlike msgspec, it takes any file's name
            os.pwrite(self._descriptor, len(data).to_bytes(8, sys.byteorder) + data, 8)
            self.generation[0] += 1

    def _document(self) -> dict[str, Any]:
        data = os.pread(self._descriptor, self.generation[1], _HEADER)
        return json.loads(data) if data else {}

    @contextmanager
    def _locked(self, how: int) -> Iterator[None]:
        with self._threads:
            fcntl.lockf(self._descriptor, how)
            try:
                yield
            finally:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN)


def _nameless_file() -> int:
    """In memory where that is possible, so that a full or read-only disk can't stop a swap."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("nightkv-shared")
    with tempfile.TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as file:
        return os.dup(file.fileno())


def _attached(descriptor: Any) -> SharedDocument:
    return SharedDocument(descriptor.detach())
