"""Text files as streams of UTF-8, in chunks that end where a record does."""

import codecs
import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from ..errors import InputError
from ..options import InputOptions
from ..rows.kernels import count_lines
from ..rows.memory import CHUNK, MIB
from .compression import COMPRESSED, unpacking
from .file import InputFile

MAX_RECORD = 128 * MIB
HEAD = 128 << 10


class Text(NamedTuple):
    read: Callable[[int], bytes]
    start: bytes  # as the file has it, once it is unpacked
    is_plain: bool  # the file's own bytes, so that it can be read in parts


class Chunk(NamedTuple):
    data: bytes  # ends with a newline
    line: int  # the number of its first line


@contextmanager
def open_text(file: InputFile, options: InputOptions, skip: int = 0) -> Iterator[Text]:
    """Without the first `skip` bytes of its UTF-8. A byte-order mark overrides the encoding."""
    with file.open() as raw, unpacking(raw) as unpacked:
        # An engine that brings a file may have unpacked it.
        if unpacked is raw and file.size < 4 and file.stamp and COMPRESSED.search(file.origin):
            raise EOFError(f"an archive of {file.size} bytes")
        start = unpacked.read(HEAD)
        stream: IO[bytes] = unpacked if len(start) == HEAD else io.BytesIO(start)
        declared = json.detect_encoding(start)
        has_mark = declared in ("utf-8-sig", "utf-16", "utf-32")
        given = options.encoding
        encoding = declared if has_mark or not given else codecs.lookup(given).name
        has_bare_returns = b"\r" in start and b"\n" not in start.rstrip(b"\r\n\0")
        if encoding.startswith("utf-8") and not has_bare_returns:
            stream.seek(skip + len(codecs.BOM_UTF8) * has_mark)
            yield Text(stream.read, start, unpacked is raw and not file.format)
            return
        stream.seek(0)
        text: Any = io.TextIOWrapper(stream, encoding, newline=None if has_bare_returns else "")
        try:
            while skip > 0 and (skipped := text.read(max(1, skip // 4))):
                skip -= len(skipped.encode())
            yield Text(lambda size: text.read(size).encode(), start, False)
        except UnicodeError as error:
            raise encoding_error("it", options, encoding) from error
        finally:
            text.detach()


def encoding_error(place: str, options: InputOptions, encoding: str = "UTF-8") -> InputError:
    return InputError(
        f"{place} is not {encoding} text: name its encoding with {options.flag('encoding')}, "
        "such as cp1252"
    )


def chunks(
    read: Callable[[int], bytes], line: int, cut: Callable[[bytes], int], limit: int | None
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
        yield Chunk(with_last_newline(rest), line)


def with_last_newline(data: bytes) -> bytes:
    return data if not data or data.endswith(b"\n") else data + b"\n"


def after_last_line(data: bytes) -> int:
    return data.rfind(b"\n") + 1


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False
