"""Replies in RESP2 and RESP3, which differ here only in their null and their map."""

from collections.abc import Mapping, Sequence
from typing import Any

OK = b"+OK\r\n"
NULLS = {2: b"$-1\r\n", 3: b"_\r\n"}  # by the protocol's version


class Refusal(Exception):
    """An error reply. Its first word is the code by which clients tell errors apart."""

    def __init__(self, text: str, status: int = 400) -> None:
        super().__init__(text)
        self.status = status  # that HTTP would give it

    def encode(self) -> bytes:
        # A line break in a caller's own text would start another reply.
        return b"-%b\r\n" % " ".join(str(self).split()).encode(errors="backslashreplace")


def encoded(value: Any, protocol: int) -> bytes:
    if isinstance(value, int):
        return b":%d\r\n" % value
    if value is None:
        return NULLS[protocol]
    if isinstance(value, str | bytes):
        data = value.encode() if isinstance(value, str) else value
        return b"$%d\r\n%b\r\n" % (len(data), data)
    entries: Sequence[Any] = value
    head = b"*%d\r\n" % len(value)
    if isinstance(value, Mapping):
        entries = [each for pair in value.items() for each in pair]
        head = b"%%%d\r\n" % len(value) if protocol == 3 else b"*%d\r\n" % len(entries)
    return head + b"".join([encoded(entry, protocol) for entry in entries])


def shown(word: bytes) -> str:
    return repr(word[:100].decode(errors="replace"))
