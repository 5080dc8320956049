import os
import sys
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter_ns

import orjson

from ...store import clock
from .replies import Reply, status_of

Answer = Callable[[bytes, bytes, bytes | None, bytes | None], Reply | None]


def open_log(destination: str) -> int:
    if destination == "-":
        return os.dup(sys.stderr.fileno())
    return os.open(destination, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o640)


def logged(answer: Answer, destination: str, *, with_keys: bool) -> Answer:
    """`answer`, with a line of JSON for each reply. Keys name customers, so they are opt-in."""
    descriptor = open_log(destination)

    def answer_and_log(
        method: bytes, target: bytes, body: bytes | None, etags: bytes | None
    ) -> Reply | None:
        started = perf_counter_ns()
        if reply := answer(method, target, body, etags):
            route = b"/".join(target.partition(b"?")[0].split(b"/")[:4])
            entry = {
                "time": clock.stamp(),
                "method": method.decode(),
                "path": (target if with_keys else route).decode("latin-1"),
                "status": status_of(reply),
                "version": reply[0].partition(b"nightkv-version: ")[2].partition(b"\r")[0].decode(),
                "bytes": len(reply[1]),
                "microseconds": (perf_counter_ns() - started) // 1000,
            }
            with suppress(OSError):  # a full log disk must not fail lookups
                os.write(descriptor, orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE))
        return reply

    return answer_and_log
