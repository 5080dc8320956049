"""Frames on their way to and from scratch files."""

import io
import os
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

import polars as pl
from xxhash import xxh3_64

from ..memory import CHUNK

Frames = Iterator[pl.DataFrame]
BUCKETS = 1 << 16
PAIR_OVERHEAD = 100  # about what Python spends on a key and a value besides their bytes
_SMALLEST_MAP = 128 << 10  # a process may have only so many maps
# The types that Arrow and Polars lay out alike.
_PLAIN = {pl.String(), pl.Binary(), pl.Boolean(), pl.Float32(), pl.Float64()}
_PLAIN |= {pl.Int8(), pl.Int16(), pl.Int32(), pl.Int64()}
_PLAIN |= {pl.UInt8(), pl.UInt16(), pl.UInt32(), pl.UInt64()}


class Span(NamedTuple):
    """A range of the buckets that keys hash to."""

    low: int = 0
    high: int = BUCKETS


class Piece(NamedTuple):
    """One Arrow IPC stream within a scratch file."""

    file: str
    offset: int
    length: int
    rows: int
    size: int  # in memory
    span: Span
    mapped: bool  # whether to use it in place, rather than copy it into memory

    def read(self) -> bytes:
        descriptor = os.open(self.file, os.O_RDONLY)
        try:
            return os.pread(descriptor, self.length, self.offset)
        finally:
            os.close(descriptor)

    def load(self, columns: list[str] | None = None) -> pl.DataFrame:
        if not self.mapped:
            return pl.read_ipc_stream(self.read(), columns=columns)
        import pyarrow  # Polars can't map a file, but it borrows what Arrow has mapped

        with pyarrow.memory_map(self.file) as file:
            file.seek(self.offset)
            table = pyarrow.ipc.open_stream(file.read_buffer(self.length)).read_all()
        return pl.DataFrame(table.select(columns) if columns else table)


class PieceWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.name = file.name
        self.checksum = xxh3_64()

    def write(self, frame: pl.DataFrame, span: Span | None = None) -> Piece:
        data, offset = _serialised(frame), self._file.tell()
        self._file.write(data)
        self.checksum.update(data)
        mapped = len(data) >= _SMALLEST_MAP and all(dtype in _PLAIN for dtype in frame.dtypes)
        return Piece(
            self.name, offset, len(data), len(frame), size_of(frame), span or Span(), mapped
        )


def size_of(frame: pl.DataFrame) -> int:
    # Polars' estimate leaves out the 16 bytes that point to each string.
    strings = sum(dtype in (pl.String, pl.Binary) for dtype in frame.dtypes)
    return int(frame.estimated_size()) + 16 * strings * len(frame)


def stacked(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """One frame of all the rows. Columns are matched by name, and widened where types differ."""
    frames = [frame for frame in frames if frame.width]
    if not frames:
        return pl.DataFrame()
    try:
        return pl.concat(frames)
    except pl.exceptions.PolarsError:
        return pl.concat(frames, how="diagonal_relaxed")


def detached(frame: pl.DataFrame) -> pl.DataFrame:
    """A copy that does not keep alive the larger frame that this one was cut from."""
    return pl.read_ipc_stream(_serialised(frame))


def batched(frames: Iterable[pl.DataFrame], size: int) -> Frames:
    """The same rows, in frames that have just reached `size`."""
    held, held_size = [], 0
    for frame in frames:
        held.append(frame)
        held_size += size_of(frame)
        if held_size >= size:
            batch = [stacked(held)]
            held, held_size = [], 0
            del frame
            yield batch.pop()
    if held:
        yield stacked(held)


def sliced(frame: pl.DataFrame, size: int) -> Frames:
    """The same rows, in frames of about `size`."""
    return frame.iter_slices(max(1, len(frame) * size // max(1, size_of(frame))))


def binary_frames(pairs: Iterable[tuple[bytes, bytes]], names: tuple[str, str]) -> Frames:
    """Pairs of bytes as frames of about a chunk. There is always one, if only an empty one."""
    pairs, size = iter(pairs), CHUNK
    while size >= CHUNK:
        keys, values, size = [], [], 0
        for key, value in pairs:
            keys.append(key)
            values.append(value)
            if (size := size + len(key) + len(value) + PAIR_OVERHEAD) >= CHUNK:
                break
        columns = dict(zip(names, (keys, values), strict=True))
        yield pl.DataFrame(columns, dict.fromkeys(names, pl.Binary))


def _serialised(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    frame.write_ipc_stream(buffer)
    return buffer.getvalue()
