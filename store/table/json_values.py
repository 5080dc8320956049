"""Keys and values as JSON, the same in a dump and in an HTTP reply."""

from typing import Any

import cython
from cython.cimports.nightkv.store.table.raw import Bytes, i64
from msgspec import json

from ..version.manifest import ValueType
from .buffer import Buffer
from .scan import Scan

_encode = json.Encoder().encode  # it spells bytes in base64


def values_as_json(values: list[bytes | None], value_type: ValueType) -> bytes:
    """An array, with `null` for each miss."""
    if value_type == "json":  # joining is quicker than any encoder
        return b"[%b]" % b",".join([value or b"null" for value in values])
    if value_type == "text":
        return _encode([None if value is None else value.decode() for value in values])
    return _encode(values)


def pairs_as_json(pairs: list[tuple[bytes, bytes]], value_type: ValueType) -> bytes:
    """An array of `{"key", "value"}`."""
    writer = _PairWriter(value_type)
    key: bytes
    value: bytes
    for key, value in pairs:
        writer.text.write(b"," if writer.text.size else b"[")
        writer.write(key, len(key), value, len(value))
    writer.text.write(b"]" if pairs else b"[]")
    return writer.text.take()


def dump_lines(scan: Scan, value_type: ValueType, about: i64) -> bytes:
    """The next pairs, one to a line, until they pass `about` bytes. At the end there are none."""
    writer = _PairWriter(value_type)
    while writer.text.size < about:
        cursor = scan.peek()
        if cursor is None:
            break
        table = cursor.table
        if table.is_compressed:
            value = table.value(cursor.value_at, cursor.end)
            writer.write(cursor.key, cursor.key_size, value, len(value))
        else:
            data = table.checked(cursor.value_at, cursor.end)
            writer.write(cursor.key, cursor.key_size, data, cursor.end - cursor.value_at)
        writer.text.write(b"\n")
        scan.take()
    return writer.text.take()


def as_python(value: bytes | None, value_type: ValueType) -> Any:
    """A stored value as what its type says: parsed JSON, a str, or bytes."""
    if value is None or value_type == "bytes":
        return value
    return json.decode(value) if value_type == "json" else value.decode()


@cython.cclass
class _PairWriter:
    text: Buffer
    _is_json: cython.bint
    _is_text: cython.bint

    def __init__(self, value_type: ValueType) -> None:
        self.text = Buffer()
        self._is_json = value_type == "json"
        self._is_text = value_type == "text"

    @cython.cfunc
    def write(self, key: Bytes, key_size: i64, value: Bytes, value_size: i64) -> None:
        """A key that is not UTF-8 comes as `key_base64`."""
        text = self.text
        start = text.size
        try:
            text.write(b'{"key":')
            self._write_string(key, key_size)
        except UnicodeDecodeError:
            text.size = start
            text.write(b'{"key_base64":' + _encode(key[:key_size]))

        text.write(b',"value":')
        if self._is_json:
            text.copy(value, value_size)
        elif self._is_text:
            self._write_string(value, value_size)
        else:
            text.write(_encode(value[:value_size]))
        text.write(b"}")

    @cython.cfunc
    def _write_string(self, data: Bytes, size: i64) -> None:
        """ASCII without control characters is copied, and all else is left to the encoder."""
        target = self.text.room(2 * size + 2)
        target[0] = ord('"')
        length: i64 = 1
        for at in range(size):
            byte = data[at]
            if not 32 <= byte < 128:
                self.text.write(_encode(data[:size].decode()))
                return
            if byte == ord('"') or byte == ord("\\"):
                target[length] = ord("\\")
                length += 1
            target[length] = byte
            length += 1
        target[length] = ord('"')
        self.text.size += length + 1
