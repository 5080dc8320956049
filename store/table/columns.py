"""A whole table as columns, which point into its map rather than copy it."""

from collections import deque
from collections.abc import Buffer, Iterator

import numpy as np
import polars as pl
import pyarrow
from numpy.typing import NDArray

from ..storage import Storage
from ..version.manifest import TableInfo
from .file import TableFile, verified
from .layout import PLAIN, slot_shape
from .records import Table
from .values import decoded_values
from .writer import hash_keys

_BATCH_BYTES = 16 << 20
_BATCH_ROWS = 150_000


def batches_of(folder: Storage, info: TableInfo) -> Iterator[pl.DataFrame]:
    """`key`, `value` and `hash` in order of key, as `write_table` takes them."""
    file = TableFile(folder, info)
    deque(verified([file.whole()], file.name, info), maxlen=0)
    table = Table(file)
    data = np.frombuffer(file.data, np.uint8)
    bounds = np.append(_record_offsets(file, data), file.footer.records_size)
    for first, end in _runs(bounds):
        keys, stored = _pairs(data, bounds[first : end + 1])
        batch = pl.DataFrame({"key": keys, "value": stored, "hash": hash_keys(keys)})
        if file.footer.codec == PLAIN:
            yield batch
        else:
            ends = bounds[first + 1 : end + 1]
            yield from _decoded(table, batch, ends - stored.bin.size().to_numpy(), ends)


def _runs(bounds: NDArray[np.int64]) -> Iterator[tuple[int, int]]:
    """Of rows that come to about a batch. One large value makes only its own run short."""
    rows = len(bounds) - 1
    first = 0
    while first < rows:
        by_size = int(np.searchsorted(bounds, bounds[first] + _BATCH_BYTES))
        end = min(by_size, first + _BATCH_ROWS, rows)
        yield first, end
        first = end


def _decoded(
    table: Table, batch: pl.DataFrame, starts: NDArray[np.int64], ends: NDArray[np.int64]
) -> Iterator[pl.DataFrame]:
    """`starts` and `ends` are those of the batch's values in the table."""
    done = 0
    while done < len(batch):
        cuts = np.zeros(len(batch) - done + 1, np.int64)
        data, count = decoded_values(table, starts[done:], ends[done:], cuts, _BATCH_BYTES)
        yield batch.slice(done, count).with_columns(value=cut_at(data, cuts[: count + 1]))
        done += count


def cut_at(data: Buffer, cuts: NDArray[np.int64]) -> pl.Series:
    """A column of the bytes from each cut to the next. They are not copied."""
    buffers = [None, pyarrow.py_buffer(cuts), pyarrow.py_buffer(data)]
    return pl.Series(pyarrow.Array.from_buffers(pyarrow.large_binary(), len(cuts) - 1, buffers))


def _record_offsets(file: TableFile, data: NDArray[np.uint8]) -> NDArray[np.int64]:
    """The hash index has them all, which spares a walk from record to record."""
    footer = file.footer
    slot_size, offset_bits, _ = slot_shape(footer.records_size)
    slots = np.ndarray(footer.slots, "<i8", data, footer.hash_index_at, (slot_size,))
    offsets = slots & ((1 << offset_bits) - 1)
    offsets = offsets.astype(np.uint32) if offset_bits <= 32 else offsets  # twice as quick to sort
    offsets.sort()
    return np.asarray(offsets[footer.slots - footer.keys :], np.int64) - 1


def _pairs(data: NDArray[np.uint8], bounds: NDArray[np.int64]) -> tuple[pl.Series, pl.Series]:
    starts = bounds[:-1]
    low, high = data[starts].astype(np.int64), data[starts + 1].astype(np.int64)
    is_long = low >> 7
    key_sizes, at = (low & 127) + is_long * (high << 7), starts + 1 + is_long
    while (goes_on := data[at] > 127).any():  # to the last byte of each value's size
        at += goes_on
    cuts = np.append(np.column_stack([starts, at + 1, at + 1 + key_sizes]), bounds[-1])
    thirds = cut_at(data[cuts[0] : cuts[-1]], cuts - cuts[0])
    return thirds.gather_every(3, 1), thirds.gather_every(3, 2)
