"""Replies. Their heads are made in advance, so that the fast path has only to write them."""

from collections.abc import Sequence
from http import HTTPStatus
from sys import intern
from typing import Any

import cython
import msgspec
from cython.cimports.nightkv.store.table.raw import i64

from ...store import Snapshot
from ...store.model.selection import NOTHING_HIDDEN, Hidden
from ..queries import limits

Headers = Sequence[tuple[str, str]]
PROBES = (b"/healthz", b"/readyz")
URL_TOO_LONG = 414, f"a URL is at most {limits.URL_BYTES:,} bytes"
HEADERS_TOO_LARGE = 431, f"headers are at most {limits.HEADER_BYTES:,} bytes"
BODY_TOO_LARGE = 413, f"a body is at most {limits.BODY_BYTES:,} bytes"
CONTENT_TYPES = {
    "json": "application/json",
    "text": "text/plain; charset=utf-8",
    "bytes": "application/octet-stream",
}


@cython.cclass
class Head:
    """A status and headers. `wire` has them as they are sent, without Content-Length."""

    status = cython.declare(i64, visibility="readonly")
    headers = cython.declare(object, visibility="readonly")
    wire: bytes

    def __init__(self, status: int, headers: Headers) -> None:
        self.status, self.headers = status, headers
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers)
        self.wire = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n{lines}".encode()


Response = tuple[Head, bytes]


class Problem(Exception):
    """An error reply, in the form of RFC 9457."""

    def __init__(self, status: int, detail: str, *headers: tuple[str, str]) -> None:
        self.status, self.detail, self.headers = status, detail, headers

    def reply(self, more_headers: Headers = ()) -> Response:
        title = HTTPStatus(self.status).phrase
        detail = self.detail.encode(errors="backslashreplace").decode()
        body = {"type": "about:blank", "title": title, "status": self.status, "detail": detail}
        kind = ("content-type", "application/problem+json"), ("cache-control", "no-store")
        return Head(self.status, [*kind, *self.headers, *more_headers]), msgspec.json.encode(body)


def past_limit(url: int = 0, headers: int = 0, body: int = 0) -> Problem | None:
    if url > limits.URL_BYTES:
        return Problem(*URL_TOO_LONG)
    if headers > limits.HEADER_BYTES:
        return Problem(*HEADERS_TOO_LARGE)
    if body > limits.BODY_BYTES:
        return Problem(*BODY_TOO_LARGE)
    return None


@cython.cclass
class Served:
    """One version under one release, with the unchanging parts of its replies."""

    snapshot: Any
    hidden: Any
    value_type: Any  # interned
    names: list[tuple[str, str]]
    json_head: Head
    value_head: Head
    not_modified: Head
    etag: bytes
    missing: tuple[Head, bytes]
    opening: bytes

    def __init__(self, snapshot: Snapshot, release: int, hidden: Hidden = NOTHING_HIDDEN) -> None:
        self.snapshot = snapshot
        self.hidden = hidden
        self.value_type = kind = intern(snapshot.value_type)
        self.names = [("nightkv-version", snapshot.version), ("nightkv-release", str(release))]
        etag = f'"{snapshot.version}-{snapshot.fingerprint[:8]}{hidden.fingerprint[:8]}"'
        common = [*self.names, ("etag", etag), ("cache-control", "private, no-cache")]
        # JSON has no form for bytes, so a client must be told that these are base64.
        in_base64 = [("nightkv-value-type", kind)] if kind == "bytes" else []
        # No browser may take a stored value for a page.
        as_it_is = [("x-content-type-options", "nosniff")] if kind != "json" else []
        self.json_head = Head(200, [*common, ("content-type", CONTENT_TYPES["json"]), *in_base64])
        self.value_head = Head(200, [*common, ("content-type", CONTENT_TYPES[kind]), *as_it_is])
        self.etag = etag.encode()
        self.not_modified = Head(304, common)
        self.missing = Problem(404, "there is no such key").reply(self.names)
        self.opening = b'{"version":"%b",' % snapshot.version.encode()
