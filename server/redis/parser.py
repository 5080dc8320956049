"""Turns a client's bytes into commands, within fixed memory.

This is plain Python. Cython compiles it with the types in `parser.pxd`, and then checks no bounds.
"""

import re
import shlex
from collections import deque

from ...store.table import raw
from ..queries import limits

Command = list[bytes]

_COMMAND_BYTES, _INLINE_BYTES = limits.BODY_BYTES, limits.URL_BYTES
_MOST_WORDS = limits.BATCH_KEYS + 3  # no command takes this many, so more need not be kept
_MOST_COMMANDS = 256  # at a time: as objects, they take many times their bytes
_DIGITS = 10
_UNFINISHED, _MALFORMED = -2, -3
_IS_HTTP = re.compile(rb"(?i)\sHTTP/\d\S*\s*$|^(?:POST|host:)").search


class Parser:
    """After a `fault`, it gives no more. An empty one must get no reply at all."""

    def __init__(self) -> None:
        self.fault: str | None = None
        self.unread = 0  # bytes
        self._chunks: deque[bytes] = deque()
        self._data, self._at = b"", 0
        self._needed = 1  # unread bytes, without which there is no getting on
        self._words: Command = []
        self._left = self._size = 0  # words still to come, and the command's bytes so far

    def feed(self, data: bytes) -> None:
        if self.unread:
            self._chunks.append(data)
        else:
            self._data, self._at = data, 0
        self.unread += len(data)

    def has_more(self) -> bool:
        return self.unread >= self._needed and self.fault is None

    def is_within_command(self) -> bool:
        return self.unread > 0 or self._left > 0

    def size(self) -> int:
        """About the bytes that it holds."""
        return self.unread + (self._size if self._left else 0)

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

    def _refill(self) -> None:
        parts = [self._data[self._at :]]
        size = len(parts[0])
        while size < self._needed:
            parts.append(chunk := self._chunks.popleft())
            size += len(chunk)
        self._data, self._at = b"".join(parts), 0

    def _array(self) -> None:
        count, end = self._number()
        if count == _MALFORMED or 6 * count > _COMMAND_BYTES:
            self.fault = "invalid multibulk length"
        elif count != _UNFINISHED:
            self._left, self._size, self._at = max(0, count), 0, end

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
                self._words.append(raw.copied(data, start, end))
            self._size += end + 2 - self._at
            self._left, self._at = self._left - 1, end + 2

    def _number(self) -> tuple[int, int]:
        """The number after the type's byte, and where its line ends. Any negative one is -1."""
        data, number = self._data, 0
        is_negative = self._at + 1 < len(data) and data[self._at + 1] == 45
        first = at = self._at + 1 + is_negative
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
