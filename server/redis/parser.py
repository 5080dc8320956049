"""Turns a client's bytes into commands, within fixed memory.

It is compiled, and checks no bounds but those that it spells out.
"""

import re
import shlex
from collections import deque

import cython
from cython.cimports.nightkv.store.table.raw import i64

from ..queries import limits

Command = list[bytes]

_COMMAND_BYTES = cython.declare(i64, limits.BODY_BYTES)
_INLINE_BYTES = cython.declare(i64, limits.URL_BYTES)
_MOST_WORDS = cython.declare(i64, limits.BATCH_KEYS + 3)  # no command takes more, so none are kept
_MOST_COMMANDS = cython.declare(i64, 256)  # at a time: as objects, they take many times their bytes
_DIGITS = cython.declare(i64, 10)
_UNFINISHED = cython.declare(i64, -2)
_MALFORMED = cython.declare(i64, -3)
_IS_HTTP = re.compile(rb"(?i)\sHTTP/\d\S*\s*$|^(?:POST|host:)").search


@cython.cclass
class Parser:
    """After a `fault`, it gives no more. An empty one must get no reply at all."""

    fault = cython.declare(str, visibility="readonly")
    unread: i64  # bytes
    _chunks: deque[bytes]
    _data: bytes
    _at: i64
    _needed: i64  # unread bytes, without which there is no getting on
    _words: list[bytes]
    _left: i64  # words still to come
    _size: i64  # the command's bytes so far

    def __init__(self) -> None:
        self._chunks = deque()
        self._data = b""
        self._needed = 1
        self._words = []

    @cython.ccall
    def feed(self, data: bytes) -> None:
        if self.unread:
            self._chunks.append(data)
        else:
            self._data, self._at = data, 0
        self.unread += len(data)

    @cython.ccall
    def has_more(self) -> cython.bint:
        return self.unread >= self._needed and self.fault is None

    @cython.cfunc
    def is_within_command(self) -> cython.bint:
        return self.unread > 0 or self._left > 0

    @cython.cfunc
    def size(self) -> i64:
        """About the bytes that it holds."""
        return self.unread + (self._size if self._left else 0)

    @cython.ccall
    def take(self) -> list[Command]:
        commands: list[Command] = []
        while self.has_more() and len(commands) < _MOST_COMMANDS:
            if len(self._data) - self._at < self._needed:
                self._refill()
            start, self._needed = self._at, 1
            if self._left:
                self._word()
            elif self._data[start] == 42:  # *
                self._array()
            else:
                self._inline()
            self.unread -= self._at - start
            if self._words and not self._left:
                commands.append(self._words)
                self._words = []
        if not self.unread:  # an idle connection holds nothing
            self._data, self._at = b"", 0
        return commands

    @cython.cfunc
    @cython.final
    def _refill(self) -> None:
        parts = [self._data[self._at :]]
        size = len(parts[0])
        while size < self._needed:
            chunk = self._chunks.popleft()
            parts.append(chunk)
            size += len(chunk)
        self._data, self._at = b"".join(parts), 0

    @cython.cfunc
    @cython.final
    def _array(self) -> None:
        count, end = self._number()
        if count == _MALFORMED or 6 * count > _COMMAND_BYTES:
            self.fault = "invalid multibulk length"
        elif count != _UNFINISHED:
            self._left, self._size, self._at = max(0, count), 0, end

    @cython.cfunc
    @cython.final
    def _word(self) -> None:
        data = self._data
        if data[self._at] != 36:
            self.fault = f"expected '$', got {chr(data[self._at])!a}"
            return
        size, start = self._number()
        end = start + size
        if size == _UNFINISHED:
            return
        if size < 0:
            self.fault = "invalid bulk length"
        elif self._size + end + 2 - self._at > _COMMAND_BYTES:
            self.fault = f"a command is at most {_COMMAND_BYTES:,} bytes"
        elif end + 2 > len(data):
            self._needed = end + 2 - self._at
        elif data[end] != 13 or data[end + 1] != 10:
            self.fault = "a string is longer than it says"
        else:
            if len(self._words) < _MOST_WORDS:
                self._words.append(data[start:end])
            self._size += end + 2 - self._at
            self._left, self._at = self._left - 1, end + 2

    @cython.cfunc
    @cython.final
    def _number(self) -> tuple[i64, i64]:
        """The number after the type's byte, and where its line ends. Any negative one is -1."""
        data = self._data
        number: i64 = 0
        is_negative: cython.bint = self._at + 1 < len(data) and data[self._at + 1] == 45
        first: i64 = self._at + 1 + is_negative
        at: i64 = first
        while at < len(data) and at - first < _DIGITS and 48 <= data[at] <= 57:
            number, at = 10 * number + data[at] - 48, at + 1
        if at < len(data) and (data[at] != 13 or at == first):
            return _MALFORMED, 0
        if at + 2 > len(data):
            self._needed = len(data) - self._at + 1
            return _UNFINISHED, 0
        if data[at + 1] != 10:
            return _MALFORMED, 0
        return -1 if is_negative else number, at + 2

    @cython.cfunc
    @cython.final
    def _inline(self) -> None:
        """A line of words, as a person or a health check sends it."""
        end = self._data.find(b"\n", self._at, self._at + _INLINE_BYTES)
        if end < 0:
            self._needed = len(self._data) - self._at + 1
            if self._needed > _INLINE_BYTES:
                self.fault = ""  # it may be a long URL
            return
        line, self._at = self._data[self._at : end], end + 1
        if _IS_HTTP(line):  # any web page can make a browser send a request here
            self.fault = ""
        elif 34 not in line and 39 not in line:  # no quotes
            self._words = line.split()[:_MOST_WORDS]
        elif b"\\" in line:
            self.fault = "an inline command takes no escapes"
        else:
            try:
                words = shlex.split(line.decode("latin-1"))
                self._words = [word.encode("latin-1") for word in words[:_MOST_WORDS]]
            except ValueError:
                self.fault = "unbalanced quotes in request"
