import os
import sys
from contextlib import suppress
from time import perf_counter_ns

import msgspec

from ...store import clock
from .callers import Caller


def open_log(destination: str) -> int:
    if destination == "-":
        return os.dup(sys.stderr.fileno())
    return os.open(destination, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o640)


class AccessLog:
    """A line of JSON for each reply. Keys name customers, so they are opt-in."""

    def __init__(self, destination: str, *, with_keys: bool) -> None:
        self._descriptor, self.with_keys = open_log(destination), with_keys

    def write(
        self,
        caller: Caller,
        request: tuple[bytes, bytes],  # the method or command, and its path or store
        reply: tuple[int, str, int],  # the status, the version and the bytes
        started: int,
    ) -> None:
        entry = {
            "time": clock.stamp(),
            "caller": caller.name,
            "method": request[0].decode("latin-1"),
            "path": request[1].decode("latin-1"),
            **dict(zip(("status", "version", "bytes"), reply, strict=True)),
            "microseconds": (perf_counter_ns() - started) // 1000,
        }
        with suppress(OSError):  # a full log disk must not fail lookups
            os.write(self._descriptor, msgspec.json.encode(entry) + b"\n")
