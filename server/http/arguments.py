"""A request's arguments. They stay bytes, as keys need not be text."""

from urllib.parse import unquote_to_bytes

import cython
from cython.cimports.nightkv.store.table.raw import i64

from ...store.model.model import Wanted
from ..queries.limits import LIST_ITEMS
from .replies import Problem

Arguments = dict[bytes, list[bytes]]
_PLAIN = Wanted()


@cython.ccall
def parse_query(query: bytes) -> Arguments:
    arguments: Arguments = {}
    is_escaped = 37 in query or 43 in query  # % or +
    pair: bytes
    for pair in query.split(b"&"):
        name, _, value = pair.partition(b"=")
        if is_escaped:
            name, value = _unescaped(name), _unescaped(value)
        if name in arguments:
            arguments[name].append(value)
        else:
            arguments[name] = [value]
    return arguments


@cython.cfunc
def _unescaped(text: bytes) -> bytes:
    text = text.replace(b"+", b" ").replace(b"%3A", b":")  # as in `where`, and much the commonest
    return unquote_to_bytes(text) if 37 in text else text


@cython.ccall
def check_known(arguments: Arguments, known: frozenset[bytes]) -> None:
    """A misspelt `exclude` would show what should have been left out."""
    for name in arguments:
        if name not in known and name and not name.startswith(b"_"):
            takes = ", ".join(sorted([each.decode() for each in known]))
            shown = name[:100].decode(errors="replace")
            raise Problem(400, f"there is no argument {shown!r} here; there are {takes}")


@cython.ccall
def wanted_by(arguments: Arguments, known: frozenset[bytes]) -> Wanted:
    if not arguments:
        return _PLAIN
    check_known(arguments, known)
    explain = single(arguments, b"explain")
    if explain is not None and explain not in (b"0", b"1"):
        raise Problem(400, "explain is 0 or 1")
    fields = (
        count(arguments, b"n", 1, LIST_ITEMS),
        count(arguments, b"offset", 0, LIST_ITEMS) or 0,
        set(arguments[b"exclude"]) if b"exclude" in arguments else _PLAIN.exclude,
        tuple(arguments.get(b"where", ())),
        explain == b"1",
        tuple(arguments.get(b"item", ())),
    )
    return tuple.__new__(Wanted, fields)  # a third of the time of `Wanted(*fields)`


@cython.ccall
def single(arguments: Arguments, name: bytes) -> bytes | None:
    values = arguments.get(name, ())
    if len(values) > 1:
        raise Problem(400, f"{name.decode()} may be given only once")
    return values[0] if values else None


@cython.ccall
def count(arguments: Arguments, name: bytes, least: i64, most: i64) -> int | None:
    text = single(arguments, name)
    if text is None:
        return None
    if not (text.isdigit() and len(text) < 10 and least <= int(text) <= most):
        raise Problem(400, f"{name.decode()} is a whole number from {least} to {most:,}")
    return int(text)
