"""Unpacks a file as its first bytes say. Damage anywhere in it is an error."""

import bz2
import io
import lzma
import re
from collections.abc import Buffer, Callable
from compression import zstd
from typing import IO, Any

from isal import igzip

COMPRESSED = re.compile(r"\.(gz|zst|zstd|bz2|xz)$")
_GZIP, _XZ = b"\x1f\x8b", b"\xfd7zXZ\0"
_BZIP2 = re.compile(rb"BZh[1-9]").match
_ZSTD = re.compile(rb"\(\xb5/\xfd|[P-_]\*M\x18").match  # a parallel one starts with a frame to skip
_ANY_WINDOW = {zstd.DecompressionParameter.window_log_max.value: 31}
_BLOCK = 1 << 16


def uncompressed_name(name: str) -> str:
    return COMPRESSED.sub("", name)


def unpacking(raw: IO[bytes]) -> Any:
    """A stream of the file's content. It is `raw` itself, unless that is compressed."""
    start = raw.read(len(_XZ))
    raw.seek(0)
    if start.startswith(_GZIP):
        return igzip.IGzipFile(fileobj=raw, mode="rb")  # type: ignore[no-untyped-call]
    if _ZSTD(start):
        return zstd.ZstdFile(raw, options=_ANY_WINDOW)
    if _BZIP2(start):
        return io.BufferedReader(_Streams(raw, bz2.BZ2Decompressor))
    if start == _XZ:
        return io.BufferedReader(_Streams(raw, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ)))
    return raw


class _Streams(io.RawIOBase):
    """One compressed stream after another, with any padding between them.

    Python's own `BZ2File` and `LZMAFile` take padding or a damaged stream for the end of the file.
    """

    def __init__(self, raw: IO[bytes], new_decompressor: Callable[[], Any]) -> None:
        self._raw = raw
        self._new_decompressor = new_decompressor
        self._decompressor = new_decompressor()
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        assert whence == io.SEEK_SET
        if offset < self._position:
            self._raw.seek(0)
            self._decompressor = self._new_decompressor()
            self._position = 0
        while self._position < offset and self.read(min(_BLOCK, offset - self._position)):
            pass
        return self._position

    def readinto(self, buffer: Buffer) -> int:
        room, content = memoryview(buffer), b""
        while not content:
            packed = b""
            if self._decompressor.eof:
                if not (packed := self._after_padding()):
                    return 0
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input and not (packed := self._raw.read(_BLOCK)):
                raise EOFError("it ends within a compressed stream")
            content = self._decompressor.decompress(packed, len(room))
        room[: len(content)] = content
        self._position += len(content)
        return len(content)

    def _after_padding(self) -> bytes:
        packed: bytes = self._decompressor.unused_data.lstrip(b"\0")
        while not packed and (block := self._raw.read(_BLOCK)):
            packed = block.lstrip(b"\0")
        return packed
