"""Keys and values as JSON, the same in a dump and in an HTTP reply."""

from typing import Any

import cython
from cython.cimports.libc.string import memcpy
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, i64, u64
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
        writer.text.room(1)[0] = ord("\n")
        writer.text.size += 1
        scan.take()
    return writer.text.take()


def as_python(value: bytes | None, value_type: ValueType) -> Any:
    """A stored value as what its type says: parsed JSON, a str, or bytes."""
    if value is None or value_type == "bytes":
        return value
    return json.decode(value) if value_type == "json" else value.decode()


@cython.final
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
        start = text.room(2 * (key_size + value_size) + 64)
        end = _write_plain_string(_paste(start, b'{"key":', 7), key, key_size)
        if end and self._is_json:
            end = _paste(_paste(end, b',"value":', 9), value, value_size)
        elif end and self._is_text:
            end = _write_plain_string(_paste(end, b',"value":', 9), value, value_size)
        else:
            end = cython.NULL
        if end:
            text.size += _paste(end, b"}", 1) - start
        else:
            text.write(self._encoded(key[:key_size], value[:value_size]))

    @cython.cfunc
    def _encoded(self, key: bytes, value: bytes) -> bytes:
        try:
            member = b'"key":' + _encode(key.decode())
        except UnicodeDecodeError:
            member = b'"key_base64":' + _encode(key)
        if not self._is_json:
            value = _encode(value.decode() if self._is_text else value)
        return b'{%b,"value":%b}' % (member, value)


@cython.cfunc
@cython.exceptval(check=False)
def _paste(target: Bytes, data: Bytes, size: i64) -> Bytes:
    memcpy(target, data, size)
    return target + size


@cython.cfunc
@cython.exceptval(check=False)
def _write_plain_string(target: Bytes, data: Bytes, size: i64) -> Bytes:
    """Return where it ends, or NULL if it is not printable ASCII, and so needs the encoder."""
    target = _paste(target, b'"', 1)
    end = data + size
    while data < end:
        if end - data >= 8:
            memcpy(target, data, 8)
            special = _special_bytes(raw.word(data))
            plain: i64 = raw.lowest_bit(special) >> 3 if special else 8
            target += plain
            data += plain
            if not special:
                continue
        byte = data[0]
        if not 32 <= byte < 128:
            return cython.NULL
        if byte == ord('"') or byte == ord("\\"):
            target = _paste(target, b"\\", 1)
        target = _paste(target, data, 1)
        data += 1
    return _paste(target, b'"', 1)


@cython.cfunc
@cython.exceptval(check=False)
def _special_bytes(word: u64) -> u64:
    """Its lowest bit is in the first byte that can't just be copied. It is 0 if there is none."""
    ones = ~cython.cast(u64, 0) // 255  # in each byte
    controls = word - 32 * ones
    quotes = (word ^ ord('"') * ones) - ones
    backslashes = (word ^ ord("\\") * ones) - ones
    return (word | controls | quotes | backslashes) & 128 * ones
