"""Answers a GET without parsing it.

A client on a kept connection mostly sends the same headers each time. Once those of one GET have
been parsed and admitted, the same bytes need neither again.
"""

import re
from hmac import compare_digest

import cython
from cython.cimports.nightkv.store.table.raw import i64

from .service import TARGET

_PLAIN_GET = re.compile(rb"GET " + TARGET + rb" HTTP/1\.1(\r\n.*)", re.DOTALL).match
# Headers that differ from request to request, and bear on no reply.
_TRACING = re.compile(
    rb"\r\n(?<!\n\r\n)(?i:x-[\w-]++|traceparent|tracestate|baggage|b3|sentry-trace|cookie)"
    rb":[ -~]*+(?=\r\n)"
)
_match_tracing = _TRACING.match
_PLAIN_BYTES = cython.declare(i64, 16 << 10)  # a request this short is within every limit


@cython.cclass
class Bypass:
    """One for each connection. It is open only while the connection has nothing else under way."""

    _admitted: list[bytes]  # the stretches between tracing headers
    _latest: bytes

    def __init__(self) -> None:
        self._admitted = []
        self._latest = b""

    @cython.cfunc
    def take(self, data: bytes) -> tuple[bytes, ...] | None:
        """The address, subject, query and headers, if `data` is a GET that needs no parser."""
        headers = b""
        if len(data) < _PLAIN_BYTES and data.isascii() and (plain := _PLAIN_GET(data)):
            parts = plain.groups()
            headers = parts[3]
            if self._are_admitted(headers):
                return parts
        self._admitted, self._latest = [], headers
        return None

    def open(self) -> None:
        """Admit the headers of the request that `take` last passed over, if it came alone."""
        if self._latest.partition(b"\r\n\r\n")[1:] == (b"\r\n\r\n", b""):
            self._admitted = _TRACING.split(self._latest)

    def close(self) -> None:
        self._admitted = []

    @cython.cfunc
    def _are_admitted(self, headers: bytes) -> cython.bint:
        at: i64 = 0
        for place, stretch in enumerate(self._admitted):
            if place:
                if not (tracing := _match_tracing(headers, at)):
                    return False
                at = tracing.end()
            end: i64 = at + len(stretch)
            if end > len(headers) or not compare_digest(headers[at:end], stretch):
                return False
            at = end
        return at == len(headers)
