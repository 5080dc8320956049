"""Where the records of a delimited chunk begin and end, and how many fields each has.

Polars reads fast, but lets a row of the wrong length pass or fails without a line number. So it
only gets rows that were found sound here.
"""

import csv
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..text import MAX_RECORD, after_last_line

_QUOTE, _NEWLINE, _RETURN = b'"\n\r'
csv.field_size_limit(MAX_RECORD)


class Records(NamedTuple):
    ends: NDArray[np.intp]  # just past each one's newline
    widths: NDArray[np.intp]
    lines: NDArray[np.intp]  # where each one starts, from 0


def measure(data: bytes, separator: int, quoted: bool) -> Records | None:
    """None if a quote is out of place, so that counting quotes would mislead."""
    text = np.frombuffer(data, np.uint8)
    marks = np.flatnonzero((text == separator) | (text == _NEWLINE))
    newlines = np.flatnonzero(text[marks] == _NEWLINE)
    lines = np.arange(len(newlines))
    if quoted and b'"' in data:
        quotes = _regular_quotes(text, separator)
        if quotes is None or len(quotes) % 2:
            return None
        outside = np.searchsorted(quotes, marks) % 2 == 0
        lines = np.concatenate([[0], lines[outside[newlines]][:-1] + 1])
        marks = marks[outside]
        newlines = np.flatnonzero(text[marks] == _NEWLINE)
    return Records(marks[newlines] + 1, np.diff(newlines, prepend=-1), lines)


def last_record_end(data: bytes, separator: int) -> int:
    end = after_last_line(data)
    if b'"' not in data:
        return end
    quotes = _regular_quotes(np.frombuffer(data, np.uint8, end), separator)
    if quotes is None:
        lines = data[:end].decode("latin-1").split("\n")[:-1]
        unfinished = (n for n, cells in careful_rows(lines, chr(separator)) if cells is None)
        open_at = next(unfinished, len(lines))
        cut = sum(len(line) + 1 for line in lines[:open_at])
    else:
        cut = end
        while (before := np.searchsorted(quotes, cut)) % 2:
            cut = data.rfind(b"\n", 0, quotes[before - 1]) + 1
    # A quote that stays open past the largest value was never meant to close.
    return cut if end - cut < MAX_RECORD // 2 else end


def careful_rows(
    lines: list[str], separator: str, *, quoted: bool = True, spaced: bool = False
) -> Iterator[tuple[int, list[str] | csv.Error | None]]:
    """Each record's first line and its cells; or its fault; or None if a quote never closes.

    A bad quote costs one line: reading resumes on the next.
    """
    start = 0
    while start < len(lines):
        first = start
        reader = csv.reader(
            (lines[n] + "\n" for n in range(first, len(lines))),
            delimiter=separator,
            strict=True,
            skipinitialspace=spaced,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        )
        try:
            for cells in reader:
                yield start, cells
                start = first + reader.line_num
        except csv.Error as error:
            yield start, None if "end of data" in str(error) else error
            start += 1


def _regular_quotes(text: NDArray[np.uint8], separator: int) -> NDArray[np.intp] | None:
    """The quotes' places, if each opens a field, closes one, or is doubled within one."""
    quotes = np.flatnonzero(text == _QUOTE)
    borders = np.zeros(256, bool)
    borders[[separator, _NEWLINE, _QUOTE]] = True
    # The text ends with a newline, which also serves as what precedes its first byte.
    opens = borders[text[quotes[::2] - 1]].all()
    borders[_RETURN] = True
    return quotes if opens and borders[text[quotes[1::2] + 1]].all() else None
