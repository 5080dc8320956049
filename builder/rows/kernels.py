"""Compiled loops over text, for the steps that every row of an input goes through."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.string import memchr, memset
from cython.cimports.nightkv.store.table import arrow, raw
from cython.cimports.nightkv.store.table.raw import Bytes, i64

from ...store.table.strings import Strings

_DAYS_BEFORE = cython.declare(i64[13], [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365])
_DAYS_TO_1970 = cython.declare(i64, 719_162)  # from the first day of the year 1
_NO_TIME = cython.declare(i64, -(1 << 40))


def any_has_near_end(column: Any, back: i64, choices: bytes) -> bool:
    """Whether any text has one of these bytes, `back` from its end. It spares slower searches."""
    is_chosen = cython.declare(cython.uchar[256])
    memset(is_chosen, 0, 256)
    for choice in choices:
        is_chosen[choice] = True
    texts = Strings(column.drop_nulls())
    for row in range(texts.count):
        text, size = arrow.text_at(texts.rows, row)
        if size >= back and is_chosen[text[size - back]]:
            return True
    return False


def any_could_spell(column: Any, letters: bytes) -> bool:
    """Whether any text has no ASCII letter or digit but these small ones, in either case."""
    is_foreign = cython.declare(cython.uchar[256])
    for byte in range(256):
        spelled = bytes([byte])
        is_foreign[byte] = spelled.isalnum() and spelled.lower() not in letters
    texts = Strings(column.fill_null(""))
    for row in range(texts.count):
        text, size = arrow.text_at(texts.rows, row)
        at: i64 = 0
        while at < size and not is_foreign[text[at]]:
            at += 1
        if at == size:
            return True
    return False


def iso_seconds(column: Any) -> Any:
    """Epoch seconds, if each text is like `2026-01-31T23:59:59Z`. Otherwise None.

    A space may stand for the T, and the Z may be left out.
    """
    texts = Strings(column)
    result = np.empty(texts.count, np.int64)
    seconds = raw.longs(result)
    for row in range(texts.count):
        text, size = arrow.text_at(texts.rows, row)
        if size != 19 and (size != 20 or text[19] != ord("Z")):
            return None
        if text[10] != ord("T") and text[10] != ord(" "):
            return None
        days = _days(text)
        time = _time_of_day(text + 11)
        if days == _NO_TIME or time == _NO_TIME:
            return None
        seconds[row] = 86_400 * days + time
    return result


@cython.cfunc
@cython.exceptval(check=False)
def _days(text: Bytes) -> i64:
    century = _two_digits(text)
    year = 100 * century + _two_digits(text + 2)
    month = _two_digits(text + 5)
    day = _two_digits(text + 8)
    if text[4] != ord("-") or text[7] != ord("-") or not 1 <= year <= 9_999:
        return _NO_TIME
    if not 1 <= month <= 12:
        return _NO_TIME
    is_leap: cython.bint = year % 4 == 0 and (year % 100 != 0 or century % 4 == 0)
    first: i64 = _DAYS_BEFORE[month - 1] + (is_leap & (month > 2))
    following: i64 = _DAYS_BEFORE[month] + (is_leap & (month > 1))
    if not 1 <= day <= following - first:
        return _NO_TIME
    past = year - 1
    return 365 * past + past // 4 - past // 100 + past // 400 + first + day - 1 - _DAYS_TO_1970


@cython.cfunc
@cython.exceptval(check=False)
def _time_of_day(text: Bytes) -> i64:
    hour = _two_digits(text)
    minute = _two_digits(text + 3)
    second = _two_digits(text + 6)
    if text[2] != ord(":") or text[5] != ord(":") or hour > 23 or minute > 59 or second > 59:
        return _NO_TIME
    return 3_600 * hour + 60 * minute + second


@cython.cfunc
@cython.exceptval(check=False)
def _two_digits(text: Bytes) -> i64:
    """10,000 if they are none, which is out of range for every part of a time."""
    tens: i64 = text[0] - ord("0")
    ones: i64 = text[1] - ord("0")
    return 10 * tens + ones if 0 <= tens <= 9 and 0 <= ones <= 9 else 10_000


def numbered_dicts(
    numbers: list[Any], names: list[str], columns: list[list[Any]]
) -> list[tuple[Any, dict[str, Any]]]:
    """Each row's number, and its cells by name. It is thrice as fast as `dict(zip())`."""
    if len(names) != len(columns) or {*map(len, columns)} - {len(numbers)}:
        raise ValueError("the columns do not match")
    blank = dict.fromkeys(names)
    rows = []
    for row in range(len(numbers)):
        cells = blank.copy()
        for place in range(len(names)):
            column: list[Any] = columns[place]
            cells[names[place]] = column[row]
        rows.append((numbers[row], cells))
    return rows


def count_lines(data: bytes) -> i64:
    return _count(data, len(data), ord("\n"))


def line_widths(data: bytes, separator: cython.uchar) -> tuple[Any, Any]:
    """Where each line ends, just past its newline, and how many fields it has."""
    lines: i64 = _count(data, len(data), ord("\n"))
    result = np.empty((2, lines), np.int64)
    ends = raw.longs(result)
    widths = ends + lines
    text: Bytes = data
    start: i64 = 0
    for line in range(lines):
        newline = cython.cast(Bytes, memchr(text + start, ord("\n"), len(data) - start))
        ends[line] = newline + 1 - text
        widths[line] = 1 + _count(text + start, ends[line] - start, separator)
        start = ends[line]
    return result[0], result[1]


@cython.cfunc
@cython.exceptval(check=False)
def _count(text: Bytes, size: i64, byte: cython.uchar) -> i64:
    total: i64 = 0
    for start in range(0, size, 240):
        some: cython.uchar = 0  # so narrow a sum lets the compiler take many bytes at once
        for at in range(start, min(start + 240, size)):
            some += text[at] == byte
        total += some
    return total
