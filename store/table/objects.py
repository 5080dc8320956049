"""JSON text, walked where it lies: where a value ends, and an object's members by name.

Nothing here checks that the text is JSON. Whatever it is, no read passes its end.
"""

from functools import cache
from typing import Any

import cython
from cython.cimports.libc.string import memchr, memset
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, Uints, i64, u64

from .buffer import Buffer

# Its name, which loses its escapes once any is sought, and the offsets of its value.
Member = cython.struct(name=Bytes, name_size=i64, start=i64, end=i64)


@cython.cclass
class Members:
    """Those of one object. They point into its text, which the caller keeps."""

    text: Bytes
    count: i64
    at: cython.pointer[Member]
    _members: Buffer
    _index: Buffer  # a hash table of their numbers plus one. It is made at the first `find`
    _mask: u64
    _unescaped: list[bytes]

    def __init__(self) -> None:
        self._members = Buffer()
        self._index = Buffer()

    @cython.cfunc
    def split(self, text: Bytes, size: i64) -> cython.bint:
        """Say whether it is an object."""
        self.text = text
        self.count = 0
        self._members.size = 0
        self._mask = 0
        if size < 2 or text[0] != ord("{"):
            return False
        at: i64 = _past_space(text, 1, size)
        if at < size and text[at] == ord("}"):
            return True
        while at < size and text[at] == ord('"'):
            name_end = end_of_string(text, at + 1, size)
            colon = _past_space(text, name_end, size)
            if colon >= size or text[colon] != ord(":"):
                return False
            start = _past_space(text, colon + 1, size)
            end = end_of_value(text, start, size)
            following = _past_space(text, end, size)
            if end == start or following >= size:
                return False

            place = cython.cast(cython.pointer[Member], self._members.add(cython.sizeof(Member)))
            place[0] = Member(text + at + 1, name_end - at - 2, start, end)
            self.at = cython.cast(cython.pointer[Member], self._members.start)
            self.count += 1
            if text[following] != ord(","):
                return text[following] == ord("}")
            at = _past_space(text, following + 1, size)
        return False

    @cython.cfunc
    @cython.exceptval(-2)
    def find(self, name: Bytes, size: i64) -> i64:
        """A member's number, or -1. Of two with one name, the last counts."""
        if not self._mask:
            self.make_index()
        number: i64 = self._slot_for(name, size)[0]
        return number - 1

    @cython.cfunc
    def last_of_its_name(self, number: i64) -> i64:
        if not self._mask:
            self.make_index()
        return self.find(self.at[number].name, self.at[number].name_size)

    @cython.cfunc
    def make_index(self) -> None:
        slots: i64 = 4
        while slots < 3 * self.count:
            slots *= 2
        self._index.size = 0
        memset(self._index.add(4 * slots), 0, 4 * slots)
        self._mask = slots - 1
        self._unescaped = []
        for number in range(self.count):
            member = self.at + number
            if memchr(member.name, ord("\\"), member.name_size):
                name = unescaped(member.name, member.name_size)
                self._unescaped.append(name)
                member.name = name
                member.name_size = len(name)
            self._slot_for(member.name, member.name_size)[0] = number + 1

    @cython.cfunc
    @cython.final
    @cython.exceptval(check=False)
    def _slot_for(self, name: Bytes, size: i64) -> Uints:
        """The one that has this name, or else an empty one."""
        slots = cython.cast(Uints, self._index.start)
        place: u64 = _hash_of_name(name, size)
        while True:
            slot = slots + (place & self._mask)
            if not slot[0]:
                return slot
            member = self.at + (slot[0] - 1)
            if member.name_size == size and raw.is_same(member.name, name, size):
                return slot
            place += 1


@cache
def _msgspec() -> Any:
    import msgspec  # here, as it would add a seventh to `nightkv get`

    return msgspec


@cython.cfunc
def unescaped(text: Bytes, size: i64) -> bytes:
    """What stands between a string's quotes, as UTF-8. If JSON has no such escape, it stays."""
    spelled: bytes = text[:size]
    try:
        decoded: str = _msgspec().json.decode(b'"' + spelled + b'"')
    except ValueError:
        return spelled
    return decoded.encode()


@cython.cfunc
@cython.exceptval(check=False)
def end_of_value(text: Bytes, at: i64, size: i64) -> i64:
    """Just past the value that starts at `at`."""
    depth: i64 = 0
    while at < size:
        byte = text[at]
        if byte == ord('"'):
            at = end_of_string(text, at + 1, size)
            continue
        if byte == ord("{") or byte == ord("["):
            depth += 1
        elif byte == ord("}") or byte == ord("]"):
            if not depth:
                break
            depth -= 1
        elif not depth and (byte == ord(",") or byte <= ord(" ")):
            break
        at += 1
    return min(at, size)


@cython.cfunc
@cython.exceptval(check=False)
def end_of_string(text: Bytes, at: i64, size: i64) -> i64:
    """From just past its first quote, to just past its last. Without one, it is past `size`."""
    while at < size:
        if size - at >= 8:
            word = raw.word(text + at)
            found = raw.bytes_equal(word, ord('"')) | raw.bytes_equal(word, ord("\\"))
            if not found:
                at += 8
                continue
            at += raw.lowest_bit(found) >> 3
        if text[at] == ord('"'):
            break
        at += 2 if text[at] == ord("\\") else 1
    return at + 1


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _past_space(text: Bytes, at: i64, size: i64) -> i64:
    while at < size and text[at] <= ord(" "):
        at += 1
    return at


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _hash_of_name(name: Bytes, size: i64) -> u64:
    odd = cython.cast(u64, 0x9E37_79B9) << 32 | 0x7F4A_7C15
    hashed: u64 = size
    if size < 8:
        for at in range(size):
            hashed = hashed << 8 | name[at]
    else:
        for at in range(0, size - 8, 8):
            hashed = raw.byte_swapped((hashed ^ raw.word(name + at)) * odd)
        hashed ^= raw.word(name + size - 8)
    return raw.byte_swapped(hashed * odd) * odd >> 32
