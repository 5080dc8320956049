from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter_ns
from typing import Any

from ..worker.access_log import AccessLog
from ..worker.outbox import Later
from .guard import Asker
from .replies import Head, Reply

type Respond = Callable[..., Sequence[Reply | Later[Head]]]


def logged(respond: Respond, log: AccessLog) -> Respond:
    """`respond`, with a line for each reply."""

    def write(
        asker: Asker, method: bytes, address: bytes, rest: bytes, reply: Reply, started: int
    ) -> None:
        head, body = reply
        path = address + rest if log.with_keys else address
        version = dict(head.headers).get("nightkv-version", "")
        if not log.with_keys and not version and head.status == 404:
            path = b"(no such store or route)"  # a mistyped one may have a key in it
        log.write(asker.caller, (method, path), (head.status, version, len(body)), started)

    def write_later(note: Callable[..., None], later: Later[Head], again: bool = False) -> Reply:
        started, reply = perf_counter_ns(), later(again=again)
        if not again:
            note(reply, started)
        return reply

    def respond_and_log(
        asker: Asker, method: bytes, address: bytes, subjects: list[bytes], query: bytes, *more: Any
    ) -> Sequence[Reply | Later[Head]]:
        started = perf_counter_ns()
        replies = list(respond(asker, method, address, subjects, query, *more))
        each = (perf_counter_ns() - started) // len(replies)
        for place, (subject, reply) in enumerate(zip(subjects, replies, strict=True)):
            note = partial(write, asker, method, address, subject + (query and b"?" + query))
            if isinstance(reply, tuple):
                note(reply, perf_counter_ns() - each)
            else:
                replies[place] = partial(write_later, note, reply)
        return replies

    return respond_and_log
