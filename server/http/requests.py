"""Collects whole requests from a connection's bytes, within the limits."""

from collections import deque
from typing import Any, NamedTuple

import httptools

from ..queries import limits
from .replies import Problem, past_limit

_MALFORMED = (
    "this is not a well-formed HTTP request. "
    "In a URL, percent-encode spaces and all that is not ASCII"
)


class Request(NamedTuple):
    method: bytes
    target: bytes
    headers: dict[bytes, bytes]
    body: bytes
    keep_alive: bool


class Collector:
    """Feeds httptools, and queues in `ready` each request, or the problem that ends them."""

    def __init__(self) -> None:
        self.ready: deque[Request | Problem] = deque()
        self.unfinished = False  # part of a request has come
        self.awaits_continue = False
        self._parser: Any = httptools.HttpRequestParser(self)
        self._unparsed = 0  # bytes of an endless header, which httptools would hold without a word
        self._target = b""
        self._headers: dict[bytes, bytes] = {}
        self._header_bytes = 0
        self._body = bytearray()

    def feed(self, data: bytes) -> None:
        self._unparsed += len(data)
        try:
            self._parser.feed_data(data)
            if self._unparsed > limits.HEADER_BYTES:
                self._check(past_limit(headers=self._unparsed))
        except httptools.HttpParserUpgrade as upgrade:
            # Java's client offers HTTP/2 this way. The offer is declined, and the request stands.
            self._headers.pop(b"upgrade", None)
            method = self._parser.get_method()
            if method == b"CONNECT":
                self.ready.append(Problem(405, "this is no proxy", ("allow", "GET, HEAD")))
                return
            self._parser = httptools.HttpRequestParser(self)
            self.feed(_head(method, self._target, self._headers) + data[upgrade.args[0] :])
        except (httptools.HttpParserError, Problem) as error:
            found = (cause for cause in (error, error.__context__) if isinstance(cause, Problem))
            self.ready.append(next(found, Problem(400, _MALFORMED)))

    @property
    def size(self) -> int:
        """About the bytes that it holds of the request that is unfinished."""
        if not self.unfinished:
            return 0
        return len(self._target) + self._header_bytes + self._unparsed + len(self._body)

    def close(self) -> None:
        self.ready.clear()
        self._body.clear()
        self._parser = None  # it refers back to this

    def on_message_begin(self) -> None:
        self.unfinished = True
        self._target, self._headers, self._header_bytes = b"", {}, 0

    def on_url(self, part: bytes) -> None:
        self._target += part
        self._unparsed = 0
        if len(self._target) > limits.URL_BYTES:
            self._check(past_limit(url=len(self._target)))

    def on_header(self, name: bytes, value: bytes) -> None:
        name, headers = name.lower(), self._headers
        headers[name] = headers[name] + b", " + value if name in headers else value
        self._header_bytes += len(name) + len(value) + 4
        self._unparsed = 0
        if self._header_bytes > limits.HEADER_BYTES:
            self._check(past_limit(headers=self._header_bytes))

    def on_headers_complete(self) -> None:
        if length := self._headers.get(b"content-length"):
            self._check(past_limit(body=int(length)))
        self.awaits_continue = b"expect" in self._headers

    def on_body(self, part: bytes) -> None:
        self._body += part
        self._unparsed = 0
        self._check(past_limit(body=len(self._body)))

    def on_message_complete(self) -> None:
        parser = self._parser
        if parser.should_upgrade():
            return
        keep_alive = parser.should_keep_alive() and parser.get_http_version() == "1.1"
        body = bytes(self._body)
        self._body.clear()
        target = self._target if self._target.startswith(b"/") else _without_host(self._target)
        self.ready.append(Request(parser.get_method(), target, self._headers, body, keep_alive))
        self.unfinished = self.awaits_continue = False

    @staticmethod
    def _check(problem: Problem | None) -> None:
        if problem:
            raise problem


def _without_host(target: bytes) -> bytes:
    """A proxy may send a whole URL."""
    url = httptools.parse_url(target)
    path = url.path or b"/"
    return b"%b?%b" % (path, url.query) if url.query else path


def _head(method: bytes, target: bytes, headers: dict[bytes, bytes]) -> bytes:
    lines = b"".join(b"%b: %b\r\n" % header for header in headers.items())
    return b"%b %b HTTP/1.1\r\n%b\r\n" % (method, target, lines)
