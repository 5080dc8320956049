"""Answers a GET without parsing it.

A client on a kept connection mostly sends the same headers each time. Once those of one GET have
been parsed and admitted, the same bytes need neither again.
"""

import re
from hmac import compare_digest

from .service import TARGET

_PLAIN_GET = re.compile(rb"GET " + TARGET + rb" HTTP/1\.1(\r\n.*)", re.DOTALL).match
# Headers that differ from request to request, and bear on no reply.
_TRACING = re.compile(
    rb"\r\n(?<!\n\r\n)(?i:x-[\w-]++|traceparent|tracestate|baggage|b3|sentry-trace|cookie)"
    rb":[ -~]*+(?=\r\n)"
)
_PLAIN_BYTES = 16 << 10  # a request this short is within every limit


class Bypass:
    """One for each connection. It is open only while the connection has nothing else under way."""

    __slots__ = ("_admitted", "_latest")

    def __init__(self) -> None:
        self._admitted = self._latest = b""

    def take(self, data: bytes) -> tuple[bytes, ...] | None:
        """The address, subject, query and headers, if `data` is a GET that needs no parser."""
        headers = b""
        if len(data) < _PLAIN_BYTES and data.isascii() and (plain := _PLAIN_GET(data)):
            parts = plain.groups()
            if compare_digest(parts[3], self._admitted) or compare_digest(
                headers := _TRACING.sub(b"", parts[3]), self._admitted
            ):
                return parts
        self._admitted, self._latest = b"", headers
        return None

    def open(self) -> None:
        """Admit the headers of the request that `take` last passed over, if it came alone."""
        if self._latest.partition(b"\r\n\r\n")[1:] == (b"\r\n\r\n", b""):
            self._admitted = self._latest

    def close(self) -> None:
        self._admitted = b""
