import os
import sys
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter_ns

import orjson

from ...store import clock
from .replies import Reply, status_of

Respond = Callable[[bytes, bytes, list[bytes], bytes, bytes | None, bytes | None], list[Reply]]


def open_log(destination: str) -> int:
    if destination == "-":
        return os.dup(sys.stderr.fileno())
    return os.open(destination, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o640)


def logged(respond: Respond, destination: str, *, with_keys: bool) -> Respond:
    """`respond`, with a line of JSON for each reply. Keys name customers, so they are opt-in."""
    descriptor = open_log(destination)

    def respond_and_log(
        method: bytes,
        address: bytes,
        subjects: list[bytes],
        query: bytes,
        body: bytes | None,
        etags: bytes | None,
    ) -> list[Reply]:
        started = perf_counter_ns()
        replies = respond(method, address, subjects, query, body, etags)
        microseconds = (perf_counter_ns() - started) // 1000 // len(replies)
        time, lines = clock.stamp(), []
        for subject, reply in zip(subjects, replies, strict=True):
            path = address + subject + (query and b"?" + query) if with_keys else address
            version = reply[0].partition(b"nightkv-version: ")[2].partition(b"\r")[0]
            if not with_keys and not version and status_of(reply) == 404:
                path = b"(no such store or route)"  # a mistyped one may have a key in it
            entry = {
                "time": time,
                "method": method.decode("latin-1"),
                "path": path.decode("latin-1"),
                "status": status_of(reply),
                "version": version.decode(),
                "bytes": len(reply[1]),
                "microseconds": microseconds,
            }
            lines.append(orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE))
        with suppress(OSError):  # a full log disk must not fail lookups
            for line in lines:  # one by one, as a pipe keeps only short writes whole
                os.write(descriptor, line)
        return replies

    return respond_and_log
