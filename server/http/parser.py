"""Reads HTTP/1.1 requests where they were received, within the limits.

It is strict, so that no proxy can take the same bytes for other requests. It is compiled, and
checks no bounds but those that it spells out.
"""

import re

import cython
from cython.cimports.libc.string import memcmp
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, i64, u64

from ...store.table.buffer import Buffer
from ..queries import limits
from ..worker.received import Received
from .replies import BODY_TOO_LARGE, HEADERS_TOO_LARGE, URL_TOO_LONG, Problem

# What it expects next.
_REQUEST_LINE = cython.declare(i64, 0)
_HEADER = cython.declare(i64, 1)
_BODY = cython.declare(i64, 2)
_CHUNK_SIZE = cython.declare(i64, 3)
_CHUNK = cython.declare(i64, 4)
_TRAILER = cython.declare(i64, 5)
_NOTHING = cython.declare(i64, 6)  # the request is whole

_URL_BYTES = cython.declare(i64, limits.URL_BYTES)
_HEADER_BYTES = cython.declare(i64, limits.HEADER_BYTES)
_BODY_BYTES = cython.declare(i64, limits.BODY_BYTES)
_BESIDE_URL = cython.declare(i64, 32)  # room for a method and a version
_MOST_FRAMING = cython.declare(i64, 8 * limits.BODY_BYTES)  # as a body in chunks of one byte has
_IS_TOKEN = cython.declare(cython.uchar[256])
for _byte in range(256):
    _IS_TOKEN[_byte] = bytes([_byte]).isalnum() or _byte in b"!#$%&'*+-.^_`|~"
_CHUNK_LINE = re.compile(rb"([0-9A-Fa-f]{1,15})(?:;[^\"\t ]*)?").fullmatch
_SCHEME_AND_HOST = re.compile(rb"(?i)https?://[^/?]+").match


@cython.cclass
class Parser(Received):
    """`add` bytes and `parse`. Once a request `is_whole`, read it and `finish` it.

    After a `problem` it reads no more.
    """

    problem = cython.declare(object, visibility="readonly")
    method = cython.declare(bytes, visibility="readonly")
    keeps_alive = cython.declare(cython.bint, visibility="readonly")
    awaits_continue: cython.bint
    is_conditional: cython.bint
    admission: Buffer  # the lines of the only headers that `admit` gets

    _state: i64
    _at: i64  # how far it has read. This and the next three are offsets in what was received
    _target_at: i64
    _target_end: i64
    _headers_at: i64
    _body_at: i64
    _other_target: bytes | None  # the path and query, if a proxy has sent a whole URL
    _is_version_1_1: cython.bint
    _length: i64  # of the body, or of the chunk at hand; -1 if none was given
    _chunks: bytearray | None  # joined, if the body comes in chunks

    def __init__(self) -> None:
        self.admission = Buffer()

    @cython.ccall
    def parse(self) -> None:
        if self.problem is not None:
            return
        try:
            while self._state != _NOTHING and self._step():
                pass
        except Problem as problem:
            self.problem = problem.with_traceback(None)

    @cython.ccall
    @cython.exceptval(-1)
    def is_whole(self) -> cython.bint:
        return self._state == _NOTHING

    @cython.ccall
    def finish(self) -> None:
        """Drop the whole request, and read on."""
        self.drop(self._at)
        self._at = 0
        self._state = _REQUEST_LINE
        self._chunks = None
        self.awaits_continue = False
        if self.size:
            self.parse()

    @cython.cfunc
    @cython.exceptval(-1)
    def held_bytes(self) -> i64:
        return self.size + (0 if self._chunks is None else len(self._chunks))

    @cython.cfunc
    def target(self) -> tuple[Bytes, i64]:
        if self._other_target is not None:
            return cython.cast(Bytes, self._other_target), len(self._other_target)
        return self.start + self._target_at, self._target_end - self._target_at

    def copy_of_target(self) -> bytes:
        start, size = self.target()
        copy: bytes = start[:size]
        return copy

    @cython.ccall
    def headers(self) -> dict[bytes, bytes]:
        return headers_in(self.start[self._headers_at : self._body_at - 2])

    @cython.ccall
    def body(self) -> bytes:
        if self._chunks is not None:
            return bytes(self._chunks)
        body: bytes = self.start[self._body_at : self._at]
        return body

    @cython.cfunc
    @cython.final
    @cython.exceptval(-1)
    def _step(self) -> cython.bint:
        """Say whether it got on."""
        if self._state == _BODY:
            return self._take_body()
        if self._state == _CHUNK:
            return self._take_chunk()
        start = self._at
        end = self._end_of_line(start)
        if end < 0:
            return False
        self._at = end + 2
        if self._state == _HEADER:
            self._take_header(start, end)
        elif self._state == _REQUEST_LINE:
            self._take_request_line(start, end)
        elif self._state == _CHUNK_SIZE:
            self._take_chunk_size(self.start[start:end])
        elif start == end:
            self._state = _NOTHING
        else:
            self._colon_in(start, end)  # a trailer counts for nothing
        return True

    @cython.cfunc
    @cython.final
    @cython.exceptval(-2)
    def _end_of_line(self, start: i64) -> i64:
        """Where its CR LF is, or -1 if that has yet to come."""
        if self._state == _REQUEST_LINE:
            most = _URL_BYTES + _BESIDE_URL
            if start < self.size and not (_IS_TOKEN[self.start[start]] or self.start[start] == 13):
                raise _malformed()  # now, as a TLS handshake may have no line's end at all
        elif self._state == _HEADER:
            most = self._headers_at + _HEADER_BYTES
        else:
            most = min(start + _HEADER_BYTES, self._body_at + _MOST_FRAMING)
        at = _first_control(self.start, start, min(self.size, most + 1))
        if at > most:
            raise self._too_long()
        if at < self.size and self.start[at] != ord("\r"):
            raise _malformed()
        if at + 2 > self.size:
            return -1
        if self.start[at + 1] != ord("\n"):
            raise _malformed()
        return at

    @cython.cfunc
    @cython.final
    def _take_request_line(self, start: i64, end: i64) -> None:
        if start == end:  # some clients send a line's end after a body
            self.drop(self._at)
            self._at = 0
            return
        data = self.start
        at: i64 = start
        while at < end and (ord("A") <= data[at] <= ord("Z") or data[at] == ord("-")):
            at += 1
        version_at = end - len(b" HTTP/1.1")
        if not (start < at < version_at - 1 and data[at] == ord(" ")):
            raise _malformed()
        if memcmp(data + version_at, b" HTTP/1.", 8) or data[end - 1] | 1 != ord("1"):
            raise _malformed()
        if version_at - at - 1 > _URL_BYTES:
            raise self._too_long()
        is_odd: cython.bint = False
        for place in range(at + 1, version_at):
            is_odd |= not ord(" ") < data[place] < 127
        if is_odd:
            raise _malformed()

        self.method = b"GET" if _is(data + start, at - start, b"GET") else data[start:at]
        self._target_at = at + 1
        self._target_end = version_at
        self._other_target = None
        if data[at + 1] != ord("/"):
            self._other_target = _without_host(self.method, data[at + 1 : version_at])
        self._is_version_1_1 = self.keeps_alive = data[end - 1] == ord("1")
        self.is_conditional = False
        self.admission.size = 0
        self._length = -1
        self._headers_at = self._at
        self._state = _HEADER

    @cython.cfunc
    @cython.final
    def _take_header(self, start: i64, end: i64) -> None:
        if start == end:
            self._end_headers()
            return
        name = self.start + start
        size = self._colon_in(start, end) - start
        if (
            _is_named(name, size, b"host")
            or _is_named(name, size, b"authorization")
            or _is_named(name, size, b"user-agent")
            or _is_named(name, size, b"nightkv-min-release")
        ):
            self.admission.copy(name, end + 2 - start)
        elif _is_named(name, size, b"connection"):
            if not _is_named(name + size, end - start - size, b": keep-alive"):
                options = self._value(start + size, end).replace(b",", b" ").split()
                self.keeps_alive &= b"close" not in options
        elif _is_named(name, size, b"content-length"):
            self._take_length(self._value(start + size, end))
        elif _is_named(name, size, b"transfer-encoding"):
            if self._value(start + size, end) != b"chunked" or self._chunks is not None:
                raise _malformed()
            self._chunks = bytearray()
        elif _is_named(name, size, b"if-none-match"):
            self.is_conditional = True
        elif _is_named(name, size, b"expect"):
            self.awaits_continue = self._is_version_1_1

    @cython.cfunc
    @cython.final
    def _take_length(self, digits: bytes) -> None:
        if self._length >= 0 or not digits.isdigit():
            raise _malformed()
        if len(digits) > 18 or int(digits) > _BODY_BYTES:
            raise Problem(*BODY_TOO_LARGE)
        self._length = int(digits)

    @cython.cfunc
    @cython.final
    def _end_headers(self) -> None:
        self._body_at = self._at
        if self._chunks is None:
            self._state = _BODY if self._length > 0 else _NOTHING
        elif self._length >= 0 or not self._is_version_1_1:
            raise _malformed()
        else:
            self._state = _CHUNK_SIZE

    @cython.cfunc
    @cython.final
    def _take_body(self) -> cython.bint:
        if self.size - self._at < self._length:
            return False
        self._at += self._length
        self._state = _NOTHING
        return True

    @cython.cfunc
    @cython.final
    def _take_chunk_size(self, line: bytes) -> None:
        found = _CHUNK_LINE(line)
        if found is None or self._chunks is None:
            raise _malformed()
        self._length = int(found[1], 16)
        if len(self._chunks) + self._length > _BODY_BYTES:
            raise Problem(*BODY_TOO_LARGE)
        self._state = _CHUNK if self._length else _TRAILER

    @cython.cfunc
    @cython.final
    def _take_chunk(self) -> cython.bint:
        end = self._at + self._length
        if end + 2 > self.size:
            return False
        if memcmp(self.start + end, b"\r\n", 2):
            raise _malformed()
        self._chunks += self.start[self._at : end]
        self._at = end + 2
        self._state = _CHUNK_SIZE
        return True

    @cython.cfunc
    @cython.final
    @cython.exceptval(-1)
    def _colon_in(self, start: i64, end: i64) -> i64:
        """The one after a header's name."""
        at: i64 = start
        while _IS_TOKEN[self.start[at]]:  # the line's CR stops this
            at += 1
        if at == start or self.start[at] != ord(":"):
            raise _malformed()
        return at

    @cython.cfunc
    @cython.final
    def _value(self, colon: i64, end: i64) -> bytes:
        value: bytes = self.start[colon + 1 : end]
        return value.strip(b" \t").lower()

    @cython.cfunc
    @cython.final
    def _too_long(self) -> Exception:
        if self._state == _REQUEST_LINE:
            return Problem(*URL_TOO_LONG)
        return Problem(*(HEADERS_TOO_LARGE if self._state == _HEADER else BODY_TOO_LARGE))


def headers_in(lines: bytes) -> dict[bytes, bytes]:
    """By their names in lower case. Few requests need them as objects."""
    found: dict[bytes, bytes] = {}
    for line in lines.splitlines():
        name, _, value = line.partition(b":")
        name, value = name.lower(), value.strip(b" \t")
        found[name] = found[name] + b", " + value if name in found else value
    return found


@cython.cfunc
@cython.exceptval(check=False)
def _first_control(data: Bytes, at: i64, end: i64) -> i64:
    """The place of the first control character other than a tab, or else `end`."""
    while at < end:
        if end - at >= 8:
            word: u64 = raw.word(data + at)
            found = raw.bytes_below(word, ord(" ")) | raw.bytes_equal(word, 127)
            if not found:
                at += 8
                continue
            at += raw.lowest_bit(found) >> 3
        if (data[at] < ord(" ") and data[at] != ord("\t")) or data[at] == 127:
            break
        at += 1
    return at


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is(text: Bytes, size: i64, wanted: bytes) -> cython.bint:
    return size == len(wanted) and not memcmp(text, cython.cast(Bytes, wanted), size)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_named(name: Bytes, size: i64, lower_case: bytes) -> cython.bint:
    """In either case. It has no control characters, which this would take for others."""
    if size != len(lower_case):
        return False
    wanted: Bytes = lower_case
    at: i64 = 0
    while at < size and name[at] | 32 == wanted[at]:
        at += 1
    return at == size


def _without_host(method: bytes, target: bytes) -> bytes:
    if method == b"CONNECT":
        raise Problem(405, "this is no proxy", ("allow", "GET, HEAD"))
    if target == b"*":
        return b"/*"
    found = _SCHEME_AND_HOST(target)
    if not found:
        raise _malformed()
    return b"/" + target[found.end() :].removeprefix(b"/")


def _malformed() -> Problem:
    advice = "In a URL, percent-encode spaces and all that is not ASCII"
    return Problem(400, f"this is not a well-formed HTTP request. {advice}")
