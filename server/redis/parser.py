"""Finds the commands in a client's bytes, and points at their words.

It is compiled, and checks no bounds but those that it spells out.
"""

import re
import shlex
from typing import Any  # noqa: F401 (Cython takes a struct's type for mypy only as a comment)

import cython
from cython.cimports.libc.string import memchr
from cython.cimports.nightkv.store.table.raw import Bytes, i64, u64

from ...store.table.buffer import Buffer
from ..queries import limits
from ..worker.received import Received

# `hashed` is for whoever hashes it as a key, so that this is done once.
Word = cython.struct(start=Bytes, size=i64, hashed=u64)
Command = cython.struct(words=cython.pointer[Word], count=i64, sent=Bytes, sent_size=i64)  # type: Any
Span = cython.struct(first=i64, count=i64, end=i64)  # a command's words, and where it ends

_COMMAND_BYTES = cython.declare(i64, limits.BODY_BYTES)
_INLINE_BYTES = cython.declare(i64, limits.URL_BYTES)
_MOST_WORDS = cython.declare(i64, limits.BATCH_KEYS + 3)  # no command takes more, so none are kept
_ENOUGH_WORDS = cython.declare(i64, 512)  # at a time, so that what is looked ahead stays in cache
_KEPT_BYTES = cython.declare(i64, 8 << 10)  # of scratch memory, between a connection's commands
_DIGITS = cython.declare(i64, 10)
_IS_HTTP = re.compile(rb"(?i)\sHTTP/\d\S*\s*$|^(?:POST|host:)").search

# In place of an offset: it has not all come, or it has a fault.
_STUCK = cython.declare(i64, -1)


@cython.cclass
class Parser(Received):
    """`add` bytes, `parse`, read the commands, and `finish` those that were answered.

    After a `fault` it finds no more. An empty one must get no reply at all.
    """

    fault = cython.declare(str, visibility="readonly")
    count: i64  # the commands that `parse` found
    _commands: Buffer
    _words: Buffer
    _inline_words: list[list[bytes]] | None
    _needed: i64  # bytes, without which there is no getting on

    # How far the first command is known to be sound, so that one that trickles in is read once.
    _sound_to: i64
    _words_left: i64

    def __init__(self) -> None:
        self._commands = Buffer()
        self._words = Buffer()
        self._needed = 1

    @cython.ccall
    @cython.exceptval(-1)
    def has_more(self) -> cython.bint:
        return self.size >= self._needed and self.fault is None

    @cython.cfunc
    def parse(self, most: i64) -> None:
        """Find the first commands. Their words last until bytes are added or finished."""
        self._commands.size = self._words.size = self.count = 0
        self._inline_words = None
        if not self.has_more():
            return
        if self._words_left and self._strings(0, self._sound_to, self._words_left) == _STUCK:
            return
        self._words.size = self._words_left = 0
        at: i64 = 0
        while at < self.size and self.count < most and self._word_count() < _ENOUGH_WORDS:
            first = self._word_count()
            at = self._array(at) if self.start[at] == ord("*") else self._inline(at)
            if at == _STUCK:
                break
            place = cython.cast(cython.pointer[Span], self._commands.add(cython.sizeof(Span)))
            place[0] = Span(first, self._word_count() - first, at)
            self.count += 1

    @cython.cfunc
    @cython.exceptval(check=False)
    def command(self, number: i64) -> Command:
        """It may have no words, which Redis passes over."""
        spans = cython.cast(cython.pointer[Span], self._commands.start)
        words = cython.cast(cython.pointer[Word], self._words.start)
        start = spans[number - 1].end if number else 0
        span = spans[number]
        return Command(words + span.first, span.count, self.start + start, span.end - start)

    @cython.cfunc
    def finish(self, count: i64) -> None:
        """Drop so many of those that `parse` found."""
        if count:
            self.drop(cython.cast(cython.pointer[Span], self._commands.start)[count - 1].end)
        self.count = 0
        if self._words.capacity + self._commands.capacity > _KEPT_BYTES and not self.size:
            self._words = Buffer()
            self._commands = Buffer()

    def take(self) -> list[list[bytes]]:
        """For tests: the next commands as objects, which are finished with that."""
        self.parse(_ENOUGH_WORDS)
        commands = [words_of(self.command(number)) for number in range(self.count)]
        self.finish(self.count)
        return [words for words in commands if words]

    @cython.cfunc
    @cython.final
    @cython.exceptval(-2)
    def _array(self, start: i64) -> i64:
        count, at = self._number(start)
        if at == _STUCK and count == 0:
            return self._unfinished(start, self.size + 1)
        if at == _STUCK or 6 * count > _COMMAND_BYTES:
            return self._malformed(start, "invalid multibulk length")
        return self._strings(start, at, count)

    @cython.cfunc
    @cython.final
    @cython.exceptval(-2)
    def _strings(self, start: i64, at: i64, left: i64) -> i64:
        """The rest of the command that begins at `start`. Give where it ends."""
        data = self.start
        kept: i64 = 0
        while left > 0:
            if not start:
                self._sound_to = at
                self._words_left = left
            if at == self.size:
                return self._unfinished(start, at + 1)
            if data[at] != ord("$"):
                return self._malformed(start, f"expected '$', got {chr(data[at])!a}")
            size, text_at = self._number(at)
            if text_at == _STUCK and size == 0:
                return self._unfinished(start, self.size + 1)
            if size < 0:
                return self._malformed(start, "invalid bulk length")
            at = text_at + size + 2
            if at - start > _COMMAND_BYTES:
                return self._malformed(start, f"a command is at most {_COMMAND_BYTES:,} bytes")
            if at > self.size:
                return self._unfinished(start, at)
            if data[at - 2] != ord("\r") or data[at - 1] != ord("\n"):
                return self._malformed(start, "a string is longer than it says")
            if kept < _MOST_WORDS:
                self._add_word(data + text_at, size)
                kept += 1
            left -= 1
        self._words_left = 0
        self._needed = 1
        return at

    @cython.cfunc
    @cython.final
    @cython.exceptval(check=False)
    def _number(self, start: i64) -> tuple[i64, i64]:
        """The number after the type's byte, and where its line ends. Any negative one is -1.

        If the line is stuck, the number is 0 while it may yet turn out sound, and otherwise -1.
        """
        data = self.start
        is_negative: cython.bint = start + 1 < self.size and data[start + 1] == ord("-")
        first: i64 = start + 1 + is_negative
        last: i64 = min(self.size, first + _DIGITS)
        at: i64 = first
        number: i64 = 0
        while at < last and ord("0") <= data[at] <= ord("9"):
            number = 10 * number + data[at] - ord("0")
            at += 1
        if at < self.size and (data[at] != ord("\r") or at == first):
            return -1, _STUCK
        if at + 2 > self.size:
            return 0, _STUCK
        if data[at + 1] != ord("\n"):
            return -1, _STUCK
        return -1 if is_negative else number, at + 2

    @cython.cfunc
    @cython.final
    def _inline(self, start: i64) -> i64:
        """A line of words, as a person or a health check sends it."""
        size = min(self.size - start, _INLINE_BYTES)
        newline = cython.cast(Bytes, memchr(self.start + start, ord("\n"), size))
        if not newline:
            if size == _INLINE_BYTES:
                return self._malformed(start, "")  # it may be a long URL
            return self._unfinished(start, self.size + 1)
        end: i64 = newline - self.start
        try:
            words = _split(self.start[start:end])[:_MOST_WORDS]
        except ValueError as error:
            return self._malformed(start, str(error))
        self._inline_words = self._inline_words or []
        self._inline_words.append(words)
        word: bytes
        for word in words:
            self._add_word(word, len(word))
        self._needed = 1
        return end + 1

    @cython.cfunc
    @cython.final
    def _add_word(self, start: Bytes, size: i64) -> None:
        place = cython.cast(cython.pointer[Word], self._words.add(cython.sizeof(Word)))
        place[0] = Word(start, size, 0)

    @cython.cfunc
    @cython.final
    @cython.exceptval(check=False)
    def _word_count(self) -> i64:
        return self._words.size // cython.sizeof(Word)

    # These two count only once the command is the first, as those before it must be answered.

    @cython.cfunc
    @cython.final
    def _unfinished(self, start: i64, needed: i64) -> i64:
        if not start:
            self._needed = needed
        return _STUCK

    @cython.cfunc
    @cython.final
    def _malformed(self, start: i64, fault: str) -> i64:
        if not start:
            self.fault = fault
        return _STUCK


@cython.cfunc
def words_of(command: Command) -> list[bytes]:
    return [command.words[at].start[: command.words[at].size] for at in range(command.count)]


def _split(line: bytes) -> list[bytes]:
    if _IS_HTTP(line):  # any web page can make a browser send a request here
        raise ValueError("")
    if b'"' not in line and b"'" not in line:
        return line.split()
    if b"\\" in line:
        raise ValueError("an inline command takes no escapes")
    try:
        return [word.encode("latin-1") for word in shlex.split(line.decode("latin-1"))]
    except ValueError:
        raise ValueError("unbalanced quotes in request") from None
