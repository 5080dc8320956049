"""Keys and values as JSON, the same in a dump and in an HTTP reply."""

from sys import intern
from typing import Any

import cython
from cython.cimports.libc.string import memcpy
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, i64, u64
from msgspec import json

from ..version.manifest import ValueType
from .buffer import Buffer
from .scan import Scan
from .values import Value

_encode = json.Encoder().encode  # it spells bytes in base64


@cython.cfunc
def write_as_json(out: Buffer, value: Value, value_type: str) -> None:
    """As its type says. That is quickest if `value_type` is interned."""
    if value_type == "json":
        value.write(out)
    else:
        _write_bytes(out, value.whole(), value.size, value_type)


@cython.cfunc
def _write_bytes(out: Buffer, data: Bytes, size: i64, value_type: str) -> None:
    if value_type == "json":
        out.copy(data, size)
    elif value_type == "bytes":
        out.write(_encode(data[:size]))
    elif not _write_plain_string(out, data, size):
        out.write(_encode(data[:size].decode()))


def pairs_as_json(pairs: list[tuple[bytes, bytes]], value_type: ValueType) -> bytes:
    """An array of `{"key", "value"}`."""
    out = Buffer()
    key: bytes
    value: bytes
    for key, value in pairs:
        out.write(b"," if out.size else b"[")
        _open_pair(out, key, len(key))
        _write_bytes(out, value, len(value), intern(value_type))
        out.write(b"}")
    out.write(b"]" if pairs else b"[]")
    return out.take()


def dump_lines(scan: Scan, value_type: ValueType, about: i64) -> bytes:
    """The next pairs, one to a line, until they pass `about` bytes. At the end there are none."""
    out = Buffer()
    value = Value()
    kind: str = intern(value_type)
    while out.size < about:
        cursor = scan.peek()
        if cursor is None:
            break
        value.point_at(cursor.table, cursor.value_at, cursor.end)
        _open_pair(out, cursor.key, cursor.key_size)
        write_as_json(out, value, kind)
        memcpy(out.add(2), b"}\n", 2)
        scan.take()
    return out.take()


def as_python(value: bytes | None, value_type: ValueType) -> Any:
    """A stored value as what its type says: parsed JSON, a str, or bytes."""
    if value is None or value_type == "bytes":
        return value
    return json.decode(value) if value_type == "json" else value.decode()


@cython.cfunc
def _open_pair(out: Buffer, key: Bytes, key_size: i64) -> None:
    """All that precedes its value. A key that is not UTF-8 comes as `key_base64`."""
    start = out.size
    memcpy(out.add(7), b'{"key":', 7)
    if not _write_plain_string(out, key, key_size):
        try:
            out.write(_encode(key[:key_size].decode()))
        except UnicodeDecodeError:
            out.size = start
            out.write(b'{"key_base64":' + _encode(key[:key_size]))
    memcpy(out.add(9), b',"value":', 9)


@cython.cfunc
def _write_plain_string(out: Buffer, data: Bytes, size: i64) -> cython.bint:
    """Nothing is written unless it is printable ASCII, and so needs no encoder."""
    target = out.room(2 * size + 16)
    target[0] = ord('"')
    target += 1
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
            return False
        if byte == ord('"') or byte == ord("\\"):
            target[0] = ord("\\")
            target += 1
        target[0] = byte
        target += 1
        data += 1
    target[0] = ord('"')
    out.size = target + 1 - out.start
    return True


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _special_bytes(word: u64) -> u64:
    """Its lowest bit is in the first byte that can't just be copied. It is 0 if there is none."""
    not_ascii = word & ~cython.cast(u64, 0) // 255 * 128
    escaped = raw.bytes_equal(word, ord('"')) | raw.bytes_equal(word, ord("\\"))
    return not_ascii | raw.bytes_below(word, 32) | escaped
