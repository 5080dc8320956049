"""Keys and values as JSON, the same in a dump and in an HTTP reply."""

from binascii import b2a_base64
from collections.abc import Callable

from orjson import dumps

from .manifest import ValueType


def _text(value: bytes) -> bytes:
    return dumps(value.decode())


def _base64(value: bytes) -> bytes:
    return b'"%b"' % b2a_base64(value, newline=False)


VALUE_AS_JSON: dict[ValueType, Callable[[bytes], bytes]] = {
    "json": bytes,
    "text": _text,
    "bytes": _base64,
}


def pair_as_json(key: bytes, value: bytes, value_type: ValueType) -> bytes:
    """`{"key", "value"}`. A key that is not UTF-8 comes as `key_base64` instead."""
    spelled = VALUE_AS_JSON[value_type](value)
    try:
        return b'{"key":%b,"value":%b}' % (_text(key), spelled)
    except UnicodeDecodeError:
        return b'{"key_base64":%b,"value":%b}' % (_base64(key), spelled)
