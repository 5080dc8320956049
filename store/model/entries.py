"""A list as JSON: how the builder and the server write it, and how a stored one is cut."""

from collections.abc import Set

import cython
from cython.cimports.libc.string import memcpy
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, i64

from ..table.buffer import Buffer
from ..table.objects import end_of_string, end_of_value
from .ranks import LONGEST_SCORE, write_score

_OPENING = cython.declare(bytes, b'{"item":"')


@cython.cfunc
def open_entry(text: Buffer, head: Bytes, size: i64, rank: i64, is_first: cython.bint) -> None:
    """`head` is the item's entry up to its score. More members may follow."""
    target = text.room(2 + size + LONGEST_SCORE)
    if is_first:
        target[0] = ord("[")
        start = 1
    else:
        target[0] = ord("}")
        target[1] = ord(",")
        start = 2
    memcpy(target + start, head, size)
    text.size += start + size + write_score(rank, target + start + size)


@cython.cfunc
def close_list(text: Buffer, is_empty: cython.bint) -> None:
    text.write(b"[]" if is_empty else b"}]")


@cython.cfunc
def id_in(head: Bytes, size: i64) -> bytes:
    """The item's ID, as JSON."""
    start = min(size, len(_OPENING) - 1)
    spelled: bytes = head[start : min(size, end_of_string(head, start + 1, size))]
    return spelled


@cython.ccall
def cut(
    stored: bytes, start: i64, end: i64, excluded: Set[bytes], hidden: Set[bytes]
) -> tuple[bytes, int, int] | None:
    """The entries from `start` to `end` of those that stay, how many stayed, and how many went.

    None unless each entry is written as the builder does, and has an ID that needs no escape.
    """
    data: Bytes = stored
    size = len(stored)
    if size < 2 or data[0] != ord("["):
        return None
    text = Buffer()
    is_sifted = bool(excluded or hidden)
    at: i64 = 1
    stayed: i64 = 0
    went: i64 = 0
    while stayed < end and at < size - 1:
        id_at = at + len(_OPENING)
        if id_at > size or raw.compare(data + at, len(_OPENING), _OPENING, len(_OPENING)):
            return None
        closing = end_of_value(data, at, size)
        if closing >= size or (data[closing] != ord(",") and closing != size - 1):
            return None
        is_wanted: cython.bint = True
        if is_sifted:
            item: bytes = data[id_at : end_of_string(data, id_at, size) - 1]
            if b"\\" in item:
                return None
            is_wanted = item not in excluded and item not in hidden
        if is_wanted and stayed >= start:
            text.write(b"," if text.size else b"[")
            text.copy(data + at, closing - at)
        stayed += is_wanted
        went += not is_wanted
        at = closing + 1
    text.write(b"]" if text.size else b"[]")
    return text.take(), stayed, went
