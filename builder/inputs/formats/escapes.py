r"""Backslash escapes in delimited text, as databases and Spark write them.

An escaped character that would end a field or a record is **masked**: a control character takes its
place. The text then parses as if it had no escapes, and its cells are decoded afterwards.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

NULL = "\\N"
MASKED_NEWLINE = b"\\\x11"
# In the order in which they are applied. Each mask is as long as what it stands for.
_MASKS = {b"\\": b"\x10", b'"': b"\x13", b"\r\n": b"\x11\x15", b"\n": b"\x11", b"\r": b"\x12"}
_SEPARATOR_MASK = b"\x14"
_MEANINGS = dict(zip("ntrbfv0Z'", "\n\t\r\b\f\v\0\x1a'", strict=True))
_BACKSLASH = ord("\\")


@dataclass(frozen=True)
class Dialect:
    escapes: Literal["backslash", "quoted"]
    separator: bytes

    def masked(self, data: bytes) -> bytes:
        if not has_escapes(data):
            return data
        if self.escapes == "quoted":
            data = re.sub(self._up_to_a_plain_backslash, lambda found: found[0] + found[1], data)
        return _replaced(data, self._masks)

    def masked_in_place(self, data: bytes) -> bytes:
        """Enough to find the records, with every byte where it was."""
        if self.escapes == "backslash":
            return self.masked(data)
        return _replaced(data, {code: _MASKS[code] for code in (b"\\", b'"')})

    def decoded(self, cells: pl.Series) -> pl.Series:
        if not cells.str.contains("\\", literal=True).any():
            return cells
        unmasked = {mask.decode(): text.decode() for text, mask in self._masks.items()}
        meanings = {f"\\{code}": text for code, text in (unmasked | _MEANINGS).items()}
        return cells.set(cells == NULL, None).str.replace_many(meanings, leftmost=True)

    def shows_in(self, data: bytes) -> bool:
        """Whether a backslash stands before any character that this dialect escapes."""
        is_code = np.zeros(256, bool)
        is_code[list(self._codes)] = True
        return bool(is_code[_after_backslashes(data)].any())

    def could_have_written(
        self, data: bytes, width: int, is_plain_record: Callable[[bytes, int], bool]
    ) -> bool:
        r"""False if a record is sound only without escapes, as one with `C:\shop` is."""
        between, codes = re.escape(self.separator), re.escape(self._codes)
        if self.escapes == "quoted":
            field = rb'"(?:[^"\\]++|\\[%b])*+"|(?!")[^\n%b]*+' % (codes, between)
        else:
            field = rb"\\N|(?:[^\\\n%b]++|\\\r\n|\\[%b])*+" % (between, codes)
        record = rb"(?:(?:%b)%b){%d}(?:%b)\r?\n" % (field, between, width - 1, field)
        records, at = re.compile(rb"(?:%b|\r?\n)*+" % record), 0
        while (found := records.match(data, at)) and found.end() < len(data):
            if is_plain_record(data, found.end()):
                return False
            at = data.index(b"\n", found.end()) + 1
        return True

    @property
    def _codes(self) -> bytes:
        own = b"\"0'" if self.escapes == "quoted" else "".join(_MEANINGS).encode()
        return own + b"\\\r\n" + self.separator

    @property
    def _masks(self) -> dict[bytes, bytes]:
        return _MASKS | {self.separator: _SEPARATOR_MASK}

    @property
    def _up_to_a_plain_backslash(self) -> bytes:
        """Outside quotes it is a character like any other, unless it spells null."""
        within = rb"[^\r\n%b]" % re.escape(self.separator)
        quoted = rb'(?<!%b)"(?:[^"\\]++|\\.)*+"' % within
        null = rb"(?<!%b)\\N(?!%b)" % (within, within)
        return rb'(?s)(?:[^"\\]++|%b|%b|")*+(\\|\Z)' % (quoted, null)


def has_escapes(data: bytes) -> bool:
    r"""Any but `\N`, which dumps have on most lines."""
    return b"\\" in data and bool((_after_backslashes(data) != ord("N")).any())


def masked_newlines(data: bytes) -> NDArray[np.intp]:
    text = np.frombuffer(data, np.uint8)
    return np.flatnonzero((text[:-1] == _BACKSLASH) & (text[1:] == MASKED_NEWLINE[1]))


def _after_backslashes(data: bytes) -> NDArray[np.uint8]:
    text = np.frombuffer(data, np.uint8)
    return text.take(np.flatnonzero(text == _BACKSLASH) + 1, mode="clip")


def _replaced(data: bytes, masks: dict[bytes, bytes]) -> bytes:
    for text, mask in masks.items():
        data = data.replace(b"\\" + text, b"\\" + mask)
    return data
