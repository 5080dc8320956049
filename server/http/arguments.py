"""A request's arguments. They stay bytes, as keys need not be text."""

from urllib.parse import unquote_to_bytes

from .replies import Problem

Arguments = dict[bytes, list[bytes]]


def parse_query(query: bytes) -> Arguments:
    arguments: Arguments = {}
    escaped = b"%" in query or b"+" in query
    for pair in query.split(b"&"):
        name, _, value = pair.partition(b"=")
        if escaped:
            name, value = (unquote_to_bytes(text.replace(b"+", b" ")) for text in (name, value))
        arguments.setdefault(name, []).append(value)
    return arguments


def single(arguments: Arguments, name: bytes) -> bytes | None:
    values = arguments.get(name, ())
    if len(values) > 1:
        raise Problem(400, f"{name.decode()} may be given only once")
    return values[0] if values else None


def count(arguments: Arguments, name: bytes, most: int) -> int | None:
    text = single(arguments, name)
    if text is None:
        return None
    if not (text.isdigit() and len(text) < 10 and 1 <= int(text) <= most):
        raise Problem(400, f"{name.decode()} is a whole number from 1 to {most:,}")
    return int(text)
