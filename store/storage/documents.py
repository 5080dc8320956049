"""JSON documents whose first line holds the checksum of all the other lines."""

import json
from collections.abc import Callable
from dataclasses import is_dataclass
from types import UnionType
from typing import Any, Literal, get_args, get_origin

from xxhash import xxh3_128_hexdigest

from ..errors import DamagedError, NightkvError

FORMAT = 3


def encode_checked(document: dict[str, Any]) -> bytes:
    text = json.dumps({"format": FORMAT, **document}, indent=1, default=vars, allow_nan=False)
    rest = text.removeprefix("{\n").encode() + b"\n"
    return _first_line(rest) + b"\n" + rest


def decode_checked[T](data: bytes, file: str, parse: Callable[[dict[str, Any], int], T]) -> T:
    """`parse` gets the document's members and its format."""
    first_line, _, rest = data.partition(b"\n")
    if first_line != _first_line(rest):
        raise DamagedError(file, "its checksum does not match")
    try:
        document = json.loads(data)
        del document["checksum"]
        format_number = document.pop("format")
        check_format(format_number, FORMAT, file)
        return parse(document, format_number)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DamagedError(file, f"its content is malformed ({error})") from error


def typed[T](kind: type[T], members: dict[str, Any]) -> T:
    """A dataclass from a document's members, if they have the types that it declares.

    `msgspec.convert` does this too, but importing it would add a fifth to `nightkv get`.
    """
    declared = kind.__annotations__
    return kind(**{name: _as(declared[name], value) for name, value in members.items()})


def check_format(number: int, newest: int, file: str) -> None:
    if number not in range(1, newest + 1):
        raise NightkvError(f"{file} has format {number}, and this reads {newest}: upgrade nightkv")


def _as(kind: Any, value: Any) -> Any:
    if type(value) is kind or kind is Any:
        return value
    origin, inner = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if value is None else _as(inner[0], value)
    if origin is list and type(value) is list:
        return [_as(inner[0], entry) for entry in value]
    if origin is dict:
        return {name: _as(inner[1], entry) for name, entry in value.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        return typed(kind, value)
    if (origin is Literal and value in inner) or (kind is float and type(value) is int):
        return value
    raise TypeError(f"{value!r:.40} is no {kind}")


def _first_line(rest: bytes) -> bytes:
    return b'{"checksum": "%s",' % xxh3_128_hexdigest(rest).encode()
