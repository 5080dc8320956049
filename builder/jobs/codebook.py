"""Text as small integers, on which sorting and counting are many times faster.

`top` and `recommend` spend much of a build on that.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.nightkv.store.table import arrow, raw
from cython.cimports.nightkv.store.table.raw import Bytes, Longs, i64, u32, u64

from ...store.table.buffer import Buffer
from ...store.table.columns import cut_at
from ...store.table.strings import Strings

# `size` is one more than the text's, and 0 in an empty slot.
# A short text is its own tag, and a long one's is its hash.
Slot = cython.struct(tag=u64, size=u32, code=u32)
_SLOT = np.dtype("V16")
_SHORT = cython.declare(i64, 8)
_SPREAD = cython.declare(u64, 0x9E37_79B9_7F4A_7C15)  # two to the 64, over the golden ratio
_BATCH = cython.declare(i64, 32)  # texts whose slots are fetched side by side


@cython.cclass
class Codebook:
    """Numbers texts from 0, in the order in which it first meets them.

    Given `all_texts`, it takes no others, so that its codes are safe as places in an array.
    """

    count = cython.declare(i64, visibility="readonly")
    _slots: cython.pointer[Slot]
    _slot_array: Any
    _bits: i64  # of a slot's number
    _last: u64  # the highest number
    _is_closed: cython.bint
    _texts: Buffer
    _cuts: Buffer  # where each text starts, and the last one ends

    def __init__(self, all_texts: Any = None) -> None:
        self._texts = Buffer()
        self._cuts = Buffer()
        self._cuts.write(bytes(8))
        self._allocate(10 if all_texts is None else (2 * len(all_texts) + 1024).bit_length())
        if all_texts is not None:
            self.codes(all_texts)
            self._is_closed = True

    def codes(self, column: Any) -> Any:
        texts = Strings(column)
        result = np.empty(texts.count, np.uint32)
        codes = raw.uints(result)
        tags = cython.declare(u64[32])
        start: i64 = 0
        while start < texts.count:
            if 2 * (self.count + _BATCH) > self._last:
                self._grow()
            count = min(_BATCH, texts.count - start)
            for at in range(count):
                text, size = arrow.text_at(texts.rows, start + at)
                tags[at] = _tag_of(text, size)
                raw.prefetch_line(self._slots + self._home(tags[at]))
            for at in range(count):
                text, size = arrow.text_at(texts.rows, start + at)
                codes[start + at] = self._code_of(text, size, tags[at])
            start += count
        return result

    def texts(self) -> Any:
        """In order of their codes."""
        cuts = np.frombuffer(self._cuts.copy_of_all(), np.int64)
        return cut_at(self._texts.copy_of_all(), cuts).cast(str)

    @cython.cfunc
    @cython.final
    def _code_of(self, text: Bytes, size: i64, tag: u64) -> u32:
        at: u64 = self._home(tag)
        while self._slots[at].size:
            slot = self._slots + at
            if slot.tag == tag and slot.size == size + 1:
                if size <= _SHORT:
                    return slot.code
                known = self._texts.start + cython.cast(Longs, self._cuts.start)[slot.code]
                if raw.compare(known, size, text, size) == 0:
                    return slot.code
            at = (at + 1) & self._last
        if self._is_closed:
            raise KeyError(text[:size])
        self._slots[at] = Slot(tag, size + 1, self.count)
        self._texts.copy(text, size)
        self._cuts.copy(cython.cast(Bytes, cython.address(self._texts.size)), 8)
        self.count += 1
        return self.count - 1

    @cython.cfunc
    @cython.final
    @cython.exceptval(check=False)
    def _home(self, tag: u64) -> u64:
        return _mixed(tag) * _SPREAD >> (64 - self._bits)

    @cython.cfunc
    def _allocate(self, bits: i64) -> None:
        self._bits = bits
        self._last = (cython.cast(u64, 1) << bits) - 1
        self._slot_array = np.zeros(self._last + 1, _SLOT)
        self._slots = cython.cast(cython.pointer[Slot], raw.address(self._slot_array))

    @cython.cfunc
    def _grow(self) -> None:
        old_array = self._slot_array
        old = self._slots
        self._allocate(self._bits + 1)
        for place in range(len(old_array)):
            if old[place].size:
                at: u64 = self._home(old[place].tag)
                while self._slots[at].size:
                    at = (at + 1) & self._last
                self._slots[at] = old[place]


@cython.cfunc
@cython.exceptval(check=False)
def _tag_of(text: Bytes, size: i64) -> u64:
    if size <= _SHORT:  # Arrow pads so short a text with zeros
        return raw.word(text)
    tag: u64 = 0
    for at in range(0, size - 8, 8):
        tag = _mixed(tag ^ raw.word(text + at))
    return tag ^ raw.word(text + size - 8)


@cython.cfunc
@cython.exceptval(check=False)
def _mixed(number: u64) -> u64:
    product = number * _SPREAD
    return product ^ (product >> 32)
