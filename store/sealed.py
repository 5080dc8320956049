"""JSON documents whose first line holds the checksum of all the other lines."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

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


def check_format(number: int, file: str) -> None:
    if number != FORMAT:
        raise NightkvError(f"{file} has format {number}, and this reads {FORMAT}: upgrade nightkv")


def _first_line(rest: bytes) -> bytes:
    return b'{"checksum": "%s",' % xxh3_128_hexdigest(rest).encode()
