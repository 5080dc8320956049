import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from time import perf_counter_ns

import orjson

from ...store import clock
from .replies import Later, Reply

Respond = Callable[
    [bytes, bytes, list[bytes], bytes, bytes | None, bytes | None], Sequence[Reply | Later]
]


def open_log(destination: str) -> int:
    if destination == "-":
        return os.dup(sys.stderr.fileno())
    return os.open(destination, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o640)


def logged(respond: Respond, destination: str, *, with_keys: bool) -> Respond:
    """`respond`, with a line of JSON for each reply. Keys name customers, so they are opt-in."""
    descriptor = open_log(destination)

    def write(method: bytes, address: bytes, rest: bytes, reply: Reply, started: int) -> None:
        path = address + rest if with_keys else address
        version = dict(reply[0].headers).get("nightkv-version", "")
        if not with_keys and not version and reply[0].status == 404:
            path = b"(no such store or route)"  # a mistyped one may have a key in it
        entry = {
            "time": clock.stamp(),
            "method": method.decode("latin-1"),
            "path": path.decode("latin-1"),
            "status": reply[0].status,
            "version": version,
            "bytes": len(reply[1]),
            "microseconds": (perf_counter_ns() - started) // 1000,
        }
        with suppress(OSError):  # a full log disk must not fail lookups
            os.write(descriptor, orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE))

    def write_later(note: Callable[..., None], later: Later, again: bool = False) -> Reply:
        started, reply = perf_counter_ns(), later(again=again)
        if not again:
            note(reply, started)
        return reply

    def respond_and_log(
        method: bytes,
        address: bytes,
        subjects: list[bytes],
        query: bytes,
        body: bytes | None,
        etags: bytes | None,
    ) -> Sequence[Reply | Later]:
        started = perf_counter_ns()
        replies = list(respond(method, address, subjects, query, body, etags))
        each = (perf_counter_ns() - started) // len(replies)
        for place, (subject, reply) in enumerate(zip(subjects, replies, strict=True)):
            note = partial(write, method, address, subject + (query and b"?" + query))
            if isinstance(reply, tuple):
                note(reply, perf_counter_ns() - each)
            else:
                replies[place] = partial(write_later, note, reply)
        return replies

    return respond_and_log
