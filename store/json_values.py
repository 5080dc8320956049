"""Keys and values as JSON, the same in a dump and in an HTTP reply."""

from collections.abc import Iterable
from typing import Any

from msgspec import json

from .manifest import ValueType

_encode = json.Encoder().encode  # it spells bytes in base64


def values_as_json(values: list[bytes | None], value_type: ValueType) -> bytes:
    """An array, with `null` for each miss."""
    if value_type == "json":  # joining is quicker than any encoder
        return b"[%b]" % b",".join([value or b"null" for value in values])
    if value_type == "text":
        return _encode([None if value is None else value.decode() for value in values])
    return _encode(values)


def pairs_as_json(
    pairs: Iterable[tuple[bytes, bytes]], value_type: ValueType, between: bytes
) -> bytes:
    """Each as `{"key", "value"}`. A key that is not UTF-8 comes as `key_base64` instead."""
    parts: list[bytes] = []
    ending = b"}" + between
    is_json, is_text = value_type == "json", value_type == "text"
    for key, value in pairs:
        try:
            name, spelled = b'{"key":', _encode(key.decode())
        except UnicodeDecodeError:
            name, spelled = b'{"key_base64":', _encode(key)
        value = value if is_json else _encode(value.decode() if is_text else value)
        parts += (name, spelled, b',"value":', value, ending)
    return b"".join(parts).removesuffix(between)


def as_python(value: bytes | None, value_type: ValueType) -> Any:
    """A stored value as what its type says: parsed JSON, a str, or bytes."""
    if value is None or value_type == "bytes":
        return value
    return json.decode(value) if value_type == "json" else value.decode()
