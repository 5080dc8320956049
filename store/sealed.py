"""JSON documents whose first line holds the checksum of all the other lines."""

import json
from collections.abc import Callable
from typing import Any, Literal, TypeVar, get_origin

from xxhash import xxh3_128_hexdigest

from .errors import DamagedError, NightkvError

FORMAT = 1
T = TypeVar("T")


def seal(document: dict[str, Any]) -> bytes:
    text = json.dumps({"format": FORMAT, **document}, indent=1, default=vars, allow_nan=False)
    rest = text.removeprefix("{\n").encode() + b"\n"
    return _first_line(rest) + b"\n" + rest


def unseal(data: bytes, file: str, parse: Callable[[dict[str, Any]], T]) -> T:
    first_line, _, rest = data.partition(b"\n")
    if first_line != _first_line(rest):
        raise DamagedError(file, "its checksum does not match")
    try:
        document = json.loads(data)
        del document["checksum"]
        check_format(document.pop("format"), file)
        return parse(document)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DamagedError(file, f"its content is malformed ({error})") from error


def typed(kind: type[T], members: dict[str, Any]) -> T:
    """A dataclass from a document's members, if they have the types that it declares."""
    made = kind(**members)
    for name, declared in kind.__annotations__.items():
        origin: Any = get_origin(declared)
        wanted: Any = {list: list, dict: dict, Literal: str}.get(origin, declared)
        if not isinstance(value := getattr(made, name), wanted):
            raise TypeError(f"{name} is a {type(value).__name__}")
    return made


def check_format(number: int, file: str) -> None:
    if number != FORMAT:
        raise NightkvError(f"{file} has format {number}, and this reads {FORMAT}: upgrade nightkv")


def _first_line(rest: bytes) -> bytes:
    return b'{"checksum": "%s",' % xxh3_128_hexdigest(rest).encode()
