"""Keys and values as JSON, the same in a dump and in an HTTP reply."""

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


def pair_as_json(key: bytes, value: bytes, value_type: ValueType) -> bytes:
    """`{"key", "value"}`. A key that is not UTF-8 comes as `key_base64` instead."""
    if value_type != "json":
        value = _encode(value.decode() if value_type == "text" else value)
    try:
        return b'{"key":%b,"value":%b}' % (_encode(key.decode()), value)
    except UnicodeDecodeError:
        return b'{"key_base64":%b,"value":%b}' % (_encode(key), value)


def as_python(value: bytes | None, value_type: ValueType) -> Any:
    """A stored value as what its type says: parsed JSON, a str, or bytes."""
    if value is None or value_type == "bytes":
        return value
    return json.decode(value) if value_type == "json" else value.decode()
