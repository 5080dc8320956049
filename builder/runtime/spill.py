"""Frames on their way to and from scratch files."""

import hashlib
import os
from pathlib import Path
from typing import BinaryIO, NamedTuple

import polars as pl
from xxhash import xxh3_64
lazy import pyarrow  # Polars can't map a file, but it borrows what Arrow has mapped

from ..rows.batches import serialised, size_of

BUCKETS = 1 << 16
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
        with pyarrow.memory_map(self.file) as file:
            file.seek(self.offset)
            table = pyarrow.ipc.open_stream(file.read_buffer(self.length)).read_all()
        return pl.DataFrame(table.select(columns) if columns else table)


class PieceWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.name = file.name

    def write(self, frame: pl.DataFrame, span: Span | None = None) -> Piece:
        offset = self._file.tell()
        try:
            frame.write_ipc_stream(self._file)
        except OSError:  # Polars drops its number, by which a full disk is known. Python does not
            self._file.write(serialised(frame))
            self._file.flush()
            raise
        length = self._file.tell() - offset
        mapped = length >= _SMALLEST_MAP and all(map(_is_plain, frame.dtypes))
        return Piece(self.name, offset, length, len(frame), size_of(frame), span or Span(), mapped)


def checksum_of(path: str | Path) -> int:
    with open(path, "rb") as file:
        return int(hashlib.file_digest(file, xxh3_64).hexdigest(), 16)


def _is_plain(dtype: pl.DataType) -> bool:
    return (dtype.inner if isinstance(dtype, pl.List) else dtype) in _PLAIN
