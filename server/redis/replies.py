"""Replies in RESP2 and RESP3, which differ here only in their null and their map."""

from collections.abc import Mapping, Sequence
from typing import Any

import cython
from cython.cimports.cpython.bytes import PyBytes_FromStringAndSize
from cython.cimports.libc.string import memcpy
from cython.cimports.nightkv.store.table.raw import Bytes, i64

OK = b"+OK\r\n"
NULLS = {2: b"$-1\r\n", 3: b"_\r\n"}  # by the protocol's version
_HEADS = cython.declare(list, [b"$%d\r\n" % size for size in range(4096)])


class Refusal(Exception):
    """An error reply. Its first word is the code by which clients tell errors apart."""

    def __init__(self, text: str, status: int = 400) -> None:
        super().__init__(text)
        self.status = status  # that HTTP would give it

    def encode(self) -> bytes:
        # A line break in a caller's own text would start another reply.
        return b"-%b\r\n" % " ".join(str(self).split()).encode(errors="backslashreplace")


@cython.ccall
def strings(values: list[bytes | None], protocol: int, head: bytes = b"") -> bytes:
    """One after the other, each as a string or as null."""
    null: bytes = NULLS[protocol]
    size: i64 = len(head)
    value: bytes | None
    for value in values:
        size += len(null) if value is None else len(_head_of(value)) + len(value) + 2
    # Pasting takes half the time of `join`, which a multi-get would notice.
    whole: bytes = PyBytes_FromStringAndSize(cython.NULL, size)
    target = _paste(whole, head)
    for value in values:
        if value is None:
            target = _paste(target, null)
        else:
            target = _paste(target, _head_of(value))
            target = _paste(target, value)
            target = _paste(target, b"\r\n")
    return whole


@cython.cfunc
def _paste(target: Bytes, data: bytes) -> Bytes:
    """Return where the data ends."""
    memcpy(target, cython.cast(Bytes, data), len(data))
    return target + len(data)


@cython.cfunc
def _head_of(value: bytes) -> bytes:
    return _HEADS[len(value)] if len(value) < 4096 else b"$%d\r\n" % len(value)


@cython.ccall
def array(values: list[bytes | None], protocol: int) -> bytes:
    return strings(values, protocol, b"*%d\r\n" % len(values))


def encoded(value: Any, protocol: int) -> bytes:
    if isinstance(value, int):
        return b":%d\r\n" % value
    if value is None or isinstance(value, str | bytes):
        return strings([value.encode() if isinstance(value, str) else value], protocol)
    entries: Sequence[Any] = value
    head = b"*%d\r\n" % len(value)
    if isinstance(value, Mapping):
        entries = [each for pair in value.items() for each in pair]
        head = b"%%%d\r\n" % len(value) if protocol == 3 else b"*%d\r\n" % len(entries)
    return head + b"".join([encoded(entry, protocol) for entry in entries])


def shown(word: bytes) -> str:
    return repr(word[:100].decode(errors="replace"))
