"""Text files as streams of UTF-8, in chunks that end where a record does."""

import codecs
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import zstandard
from isal import igzip, isal_zlib

from ..errors import InputError
from ..memory import CHUNK, MIB
from .files import InputFile

Read = Callable[[int], bytes]
MAX_RECORD = 128 * MIB
_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x50\x2a\x4d\x18": "zstd"}
_UNREAD = {b"PK\x03\x04": "a zip or Excel file", b"BZh91AY": "bzip2", b"\xfd7zXZ": "xz"}
_ARCHIVE_FAULTS: Any = (
    EOFError,
    igzip.BadGzipFile,
    isal_zlib.error,
    zlib.error,
    zstandard.ZstdError,
)


class Packing(NamedTuple):
    """What lies between a file's bytes and UTF-8 lines. With nothing, it can be read in parts."""

    compression: str | None = None
    encoding: str | None = None
    bare_cr: bool = False  # lines end as on old Macs


class Chunk(NamedTuple):
    data: bytes  # ends with a newline
    line: int  # the number of its first line


def compression_of(file: InputFile, start: bytes) -> str | None:
    for magic, kind in _UNREAD.items():
        if start.startswith(magic):
            raise InputError(f"{file.origin} is {kind}: give it as plain text, gzip or zstd")
    found = next((kind for magic, kind in _MAGIC.items() if start.startswith(magic)), None)
    if not found and len(start) < 4 and file.origin.endswith((".gz", ".zst")):
        raise InputError(f"{file.origin} is a cut archive of {len(start)} bytes: fetch it again")
    return found


@contextmanager
def open_text(file: InputFile, packing: Packing, start: int = 0) -> Iterator[Read]:
    with file.open() as raw:
        stream: BinaryIO = raw
        if packing.compression == "gzip":
            stream = igzip.open(raw)  # type: ignore[no-untyped-call]
        elif packing.compression == "zstd":
            stream = io.BufferedReader(_Zstd(raw))
        read: Read = stream.read
        if packing.encoding or packing.bare_cr:
            newline = None if packing.bare_cr else ""
            text = io.TextIOWrapper(stream, packing.encoding or "utf-8", newline=newline)
            read = lambda size: text.read(size).encode()  # noqa: E731
        try:
            if any(packing):
                _skip(read, start)
            else:
                raw.seek(start)
            yield read
        except _ARCHIVE_FAULTS as error:
            raise InputError(
                f"{file.origin} is a cut or corrupt {packing.compression} archive ({error}): "
                "fetch it again"
            ) from None
        except UnicodeError as error:
            raise encoding_error(file.origin, packing.encoding) from error


def encoding_error(place: str, encoding: str | None = None) -> InputError:
    return InputError(
        f"{place} is not {encoding or 'UTF-8'} text: name its encoding with --encoding, "
        "such as cp1252 or utf-16"
    )


def chunks(
    read: Read, line: int, cut: Callable[[bytes], int], limit: int | None
) -> Iterator[Chunk]:
    """Read up to `limit` bytes. `cut` says where the last whole record of some bytes ends."""
    rest, left = b"", limit if limit is not None else 1 << 62
    while block := read(min(left, max(CHUNK, len(rest)))):
        left -= len(block)
        data = rest + block if rest else block
        end = cut(data)
        rest = data[end:]
        if len(rest) > MAX_RECORD:
            raise InputError(f"line {line:,} is longer than the limit of 128 MiB")
        if end:
            chunk = Chunk(data[:end], line)
            del data, block
            line += count_lines(chunk.data)
            yield chunk
    if rest:
        yield Chunk(rest if rest.endswith(b"\n") else rest + b"\n", line)


def after_last_line(data: bytes) -> int:
    return data.rfind(b"\n") + 1


def count_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def looks_wide(head: bytes) -> bool:
    """UTF-16 without a BOM can pass for UTF-8, with a NUL for every other byte."""
    return head.count(0, 0, 200) > len(head[:200]) // 4


def without_bom(data: bytes) -> bytes:
    return data.removeprefix(codecs.BOM_UTF8)


def _skip(read: Read, size: int) -> None:
    while size > 0 and (data := read(max(1, size // 4))):
        size -= len(data)


class _Zstd(io.RawIOBase):
    """zstandard's own reader takes a cut file for a short one. This checks that each frame ends."""

    def __init__(self, raw: BinaryIO) -> None:
        self._parts = self._expand(raw)
        self._held = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        self._held = self._held or memoryview(next(filter(None, self._parts), b""))
        size = min(len(buffer), len(self._held))
        buffer[:size], self._held = self._held[:size], self._held[size:]
        return size

    @staticmethod
    def _expand(raw: BinaryIO) -> Iterator[bytes]:
        decompressor, frame = zstandard.ZstdDecompressor(), None
        while data := raw.read(2048):  # small, as a few bytes can expand to a great many
            while data:
                frame = frame or decompressor.decompressobj()
                yield frame.decompress(data)
                data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
        if frame:
            raise EOFError("it ends within a frame")
