"""Where the records of a delimited chunk begin and end, and which of them are sound.

Polars makes every value. But it lets a row of the wrong length pass or fails without a line number,
so it gets only the rows that were found sound here.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...rows.kernels import line_widths
from ..text import MAX_RECORD, after_last_line

_QUOTE, _NEWLINE, _RETURN = b'"\n\r'
_QUOTED = rb'"(?:[^"]++|"")*+"'


class Boundaries(NamedTuple):
    ends: NDArray[np.intp]  # just past each one's newline
    widths: NDArray[np.intp]
    lines: NDArray[np.intp]  # where each one starts, from 0


def measure(data: bytes, separator: int, quoted: bool) -> Boundaries | None:
    """None if a quote is out of place, so that counting quotes would mislead."""
    if not quoted or b'"' not in data:
        ends, widths = line_widths(data, separator)
        return Boundaries(ends, widths, np.arange(len(ends)))

    text = np.frombuffer(data, np.uint8)
    quotes = _regular_quotes(text, separator)
    if quotes is None or len(quotes) % 2:
        return None
    marks = np.flatnonzero((text == separator) | (text == _NEWLINE))
    is_outside = np.searchsorted(quotes, marks) % 2 == 0
    last_lines = np.flatnonzero(is_outside[text[marks] == _NEWLINE])
    marks = marks[is_outside]
    newlines = np.flatnonzero(text[marks] == _NEWLINE)
    lines = np.concatenate([[0], last_lines[:-1] + 1])
    return Boundaries(marks[newlines] + 1, np.diff(newlines, prepend=-1), lines)


class Grammar:
    """Finds records one by one, where `measure` can't. Only a leading quote quotes a field."""

    def __init__(self, separator: bytes, quoted: bool, spaced: bool) -> None:
        self._separator, self._quoted, self._spaced = separator, quoted, spaced
        between, gap = re.escape(separator), b" *+" * spaced
        bare = rb"[^%b\n]*+" % between
        field = (
            rb'%b(%b(?=%b|\r?\n)|(?!")%b)' % (gap, _QUOTED, between, bare)
            if quoted
            else gap + b"(%b)" % bare
        )
        self._record = re.compile(rb"(?:%b%b)*+%b\r?\n" % (field, between, field)).match
        self._fields = re.compile(rb"%b(?:%b|\r?\n)" % (field, between)).findall
        self._open = re.compile(rb'(?:%b%b)*+%b"(?:[^"]++|"")*+\Z' % (field, between, gap)).match

    def records(self, data: bytes) -> Iterator[tuple[bytes, list[bytes] | None]]:
        """Each record, and its fields as Polars takes them. A bad quote costs one line."""
        at = 0
        while at < len(data):
            found = self._record(data, at)
            record = data[at : found.end() if found else data.index(b"\n", at) + 1]
            yield record, list(map(self._regular, self._fields(record))) if found else None
            at += len(record)

    def width_at(self, data: bytes, at: int) -> int | None:
        """That of the record that starts there, unless it has a bad quote."""
        found = self._record(data, at)
        return len(self._fields(found[0])) if found else None

    def last_record_end(self, data: bytes) -> int:
        end = after_last_line(data)
        if not self._quoted or b'"' not in data:
            return end
        quotes = _regular_quotes(np.frombuffer(data, np.uint8, end), ord(self._separator))
        if quotes is None:
            cut, data = 0, data[:end]
            while cut < end and ((found := self._record(data, cut)) or not self._open(data, cut)):
                cut = found.end() if found else data.index(b"\n", cut) + 1
        else:
            cut = end
            while (before := np.searchsorted(quotes, cut)) % 2:
                cut = data.rfind(b"\n", 0, quotes[before - 1]) + 1
        # A quote that stays open past the largest value was never meant to close.
        return cut if end - cut < MAX_RECORD // 2 else end

    def _regular(self, field: bytes) -> bytes:
        if self._quoted and _QUOTE in field and field[0] != _QUOTE:  # as in 5" disk
            return b'"%b"' % field.removesuffix(b"\r").replace(b'"', b'""')
        return field


def _regular_quotes(text: NDArray[np.uint8], separator: int) -> NDArray[np.intp] | None:
    """The quotes' places, if each opens a field, closes one, or is doubled within one."""
    quotes = np.flatnonzero(text == _QUOTE)
    borders = np.zeros(256, bool)
    borders[[separator, _NEWLINE, _QUOTE]] = True
    # The text ends with a newline, which also serves as what precedes its first byte.
    opens = borders[text[quotes[::2] - 1]].all()
    after = quotes[1::2] + 1
    closes = borders[text[after + (text[after] == _RETURN)]]
    ends_line = (text[after] != _RETURN) | (text.take(after + 1, mode="clip") == _NEWLINE)
    return quotes if opens and (closes & ends_line).all() else None
