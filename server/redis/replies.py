"""Replies in RESP2 and RESP3, which differ here only in their null and their map."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...store.table import raw

OK = b"+OK\r\n"
NULLS = {2: b"$-1\r\n", 3: b"_\r\n"}  # by the protocol's version
_HEADS = [b"$%d\r\n" % size for size in range(4096)]


class Refusal(Exception):
    """An error reply. Its first word is the code by which clients tell errors apart."""

    def __init__(self, text: str, status: int = 400) -> None:
        super().__init__(text)
        self.status = status  # that HTTP would give it

    def encode(self) -> bytes:
        # A line break in a caller's own text would start another reply.
        return b"-%b\r\n" % " ".join(str(self).split()).encode(errors="backslashreplace")


def strings(values: list[bytes | None], protocol: int, head: bytes = b"") -> bytes:
    """One after the other, each as a string or as null."""
    null, size = NULLS[protocol], len(head)
    for value in values:
        size += len(null) if value is None else len(_head_of(value)) + len(value) + 2
    # Pasting takes half the time of `join`, which a multi-get would notice.
    whole = raw.blank(size)
    target = raw.octets(whole)
    at = raw.paste(target, 0, head)
    for value in values:
        if value is None:
            at = raw.paste(target, at, null)
        else:
            at = raw.paste(target, raw.paste(target, at, _head_of(value)), value)
            at = raw.paste(target, at, b"\r\n")
    return bytes(whole)


def _head_of(value: bytes) -> bytes:
    return _HEADS[len(value)] if len(value) < 4096 else b"$%d\r\n" % len(value)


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
