"""A request's arguments. They stay bytes, as keys need not be text."""

import cython
from cython.cimports.cpython.bytes import PyBytes_FromStringAndSize
from cython.cimports.libc.string import memchr
from cython.cimports.nightkv.store.table.raw import Bytes, i64
from msgspec import json

from ...store.model.model import Wanted
from ..queries import limits
from ..queries.errors import too_many_keys
from .replies import Problem

_LIST_ITEMS = cython.declare(i64, limits.LIST_ITEMS)


@cython.cclass
class Arguments:
    """Those of one query string. A route keeps its latest, as most requests repeat them."""

    query: bytes
    by_name = cython.declare(dict, visibility="readonly")  # each name's values
    may_pin: cython.bint  # a version
    _has_fields: cython.bint
    _wanted: Wanted | None
    _fields: list[tuple[bytes, bytes]] | None

    def __init__(self, query: bytes) -> None:
        self.query = query
        self.by_name = {}
        at: Bytes = query
        end = at + len(query)
        while at < end:
            pair_end = first_of(at, end, ord("&"))
            name_end = first_of(at, pair_end, ord("="))
            name = percent_decoded(at, name_end, True)
            value = percent_decoded(min(name_end + 1, pair_end), pair_end, True)
            values = self.by_name.get(name)
            if values is None:
                self.by_name[name] = [value]
            else:
                values.append(value)
            at = pair_end + 1
        self.may_pin = b"version" in self.by_name or b"cursor" in self.by_name
        self._has_fields = b"fields" in self.by_name

    @cython.cfunc
    def check_known(self, known: frozenset[bytes]) -> None:
        """A misspelt `exclude` would show what should have been left out."""
        name: bytes
        for name in self.by_name:
            if name not in known and name and not name.startswith(b"_"):
                takes = ", ".join(sorted([each.decode() for each in known]))
                shown = name[:100].decode(errors="replace")
                raise Problem(400, f"there is no argument {shown!r} here; there are {takes}")

    @cython.ccall
    def single(self, name: bytes) -> bytes | None:
        values: list[bytes] | None = self.by_name.get(name)
        if values is None:
            return None
        if len(values) > 1:
            raise Problem(400, f"{name.decode()} may be given only once")
        return values[0]

    @cython.cfunc
    def count(self, name: bytes, least: i64, most: i64) -> int | None:
        text = self.single(name)
        if text is None:
            return None
        number: i64 = 0 if 0 < len(text) < 10 else -1
        digit: cython.uchar
        for digit in text:
            is_sound = number >= 0 and ord("0") <= digit <= ord("9")
            number = 10 * number + digit - ord("0") if is_sound else -1
        if not least <= number <= most:
            raise Problem(400, f"{name.decode()} is a whole number from {least} to {most:,}")
        return int(number)

    @cython.cfunc
    def wanted(self) -> Wanted:
        """What a list's arguments say."""
        if self._wanted is None:
            explain = self.single(b"explain")
            if explain is not None and explain not in (b"0", b"1"):
                raise Problem(400, "explain is 0 or 1")
            self._wanted = Wanted(
                self.count(b"n", 1, _LIST_ITEMS),
                self.count(b"offset", 0, _LIST_ITEMS) or 0,
                self.by_name.get(b"exclude", ()),
                self.by_name.get(b"where", ()),
                explain == b"1",
                self.by_name.get(b"item", ()),
            )
        return self._wanted

    @cython.cfunc
    def fields(self) -> list[tuple[bytes, bytes]] | None:
        """The members that `fields` asks for: each name, and what precedes its value in JSON."""
        if self._has_fields and self._fields is None:
            names = b",".join(self.by_name[b"fields"]).split(b",")
            if b"" in names:
                raise Problem(400, "fields is a list of names, as in fields=price,stock")
            if len(names) > limits.BATCH_KEYS:
                raise too_many_keys()
            self._fields = [
                (name, json.encode(name.decode(errors="replace")) + b":")
                for name in dict.fromkeys(names)
            ]
        return self._fields


@cython.cfunc
def percent_decoded(start: Bytes, end: Bytes, is_form: cython.bint) -> bytes:
    """A percent sign without two digits stays as it is. In a form, a plus is a space."""
    text: bytes = PyBytes_FromStringAndSize(cython.NULL, end - start)
    first: Bytes = text
    target = first
    while start < end:
        byte: i64 = start[0]
        start += 1
        if byte == ord("%") and end - start >= 2 and _digit(start[0]) | _digit(start[1]) >= 0:
            byte = _digit(start[0]) << 4 | _digit(start[1])
            start += 2
        elif byte == ord("+") and is_form:
            byte = ord(" ")
        target[0] = byte
        target += 1
    return text if target - first == len(text) else text[: target - first]


@cython.cfunc
@cython.exceptval(check=False)
def _digit(byte: i64) -> i64:
    """A hexadecimal one's value, or -1."""
    if ord("0") <= byte <= ord("9"):
        return byte - ord("0")
    return (byte | 32) - ord("a") + 10 if ord("a") <= byte | 32 <= ord("f") else -1


@cython.cfunc
@cython.exceptval(check=False)
def first_of(start: Bytes, end: Bytes, byte: cython.uchar) -> Bytes:
    """Where it is, or else `end`."""
    found = cython.cast(Bytes, memchr(start, byte, end - start))
    return found if found else end
