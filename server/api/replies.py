"""Replies as the bytes that go on the wire, so that the fast door has nothing left to do."""

from collections.abc import Callable
from http import HTTPStatus

import orjson

from ...store import Snapshot
from . import limits

# The status line and headers, each ending in CRLF and without Content-Length; and the body.
Reply = tuple[bytes, bytes]

# A heavy reply that is not made yet. Told `again=True`, it gives the same one without counting it.
Later = Callable[..., Reply]

CONTENT_TYPES = {
    "json": b"application/json",
    "text": b"text/plain; charset=utf-8",
    "bytes": b"application/octet-stream",
}


class Problem(Exception):
    """An error reply, in the form of RFC 9457."""

    def __init__(self, status: int, detail: str, headers: bytes = b"") -> None:
        self.status, self.detail, self.headers = status, detail, headers

    def reply(self, more_headers: bytes = b"") -> Reply:
        title = HTTPStatus(self.status).phrase
        detail = self.detail.encode(errors="backslashreplace").decode()
        body = {"type": "about:blank", "title": title, "status": self.status, "detail": detail}
        headers = b"content-type: application/problem+json\r\ncache-control: no-store\r\n"
        return status_line(self.status) + headers + self.headers + more_headers, orjson.dumps(body)


class Heavy(Exception):
    """The reply would take long to make, or much memory to hold."""


def status_line(status: int) -> bytes:
    return b"HTTP/1.1 %d %b\r\n" % (status, HTTPStatus(status).phrase.encode())


def status_of(reply: Reply) -> int:
    return int(reply[0][9:12])


def past_limit(url: int = 0, headers: int = 0, body: int = 0) -> Problem | None:
    if url > limits.URL_BYTES:
        return Problem(414, f"a URL is at most {limits.URL_BYTES:,} bytes")
    if headers > limits.HEADER_BYTES:
        return Problem(431, f"headers are at most {limits.HEADER_BYTES:,} bytes")
    if body > limits.BODY_BYTES:
        return Problem(413, f"a body is at most {limits.BODY_BYTES:,} bytes")
    return None


class Served:
    """One version under one release, with the unchanging parts of its replies made in advance."""

    __slots__ = (
        "etag",
        "is_patient",
        "json_head",
        "missing",
        "names",
        "not_modified",
        "opening",
        "snapshot",
        "value_head",
    )

    def __init__(self, snapshot: Snapshot, release: int, *, is_patient: bool = False) -> None:
        self.is_patient = is_patient  # if so, no reply is too heavy to make now
        version = snapshot.version.encode()
        self.snapshot = snapshot
        self.names = b"nightkv-version: %b\r\nnightkv-release: %d\r\n" % (version, release)
        self.etag = b'"%b-%b"' % (version, snapshot.manifest.fingerprint[:8].encode())
        common = b"%betag: %b\r\ncache-control: private, no-cache\r\n" % (self.names, self.etag)
        found = status_line(200) + common + b"content-type: %b\r\n"
        self.json_head = self.value_head = found % CONTENT_TYPES["json"]
        if snapshot.value_type != "json":  # no browser may take a stored value for a page
            self.value_head = (
                found % CONTENT_TYPES[snapshot.value_type] + b"x-content-type-options: nosniff\r\n"
            )
        self.not_modified = status_line(304) + common, b""
        self.missing = Problem(404, "there is no such key").reply(self.names)
        self.opening = b'{"version":"%b",' % version
