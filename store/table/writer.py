"""Writes one table from sorted columnar batches."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..limits import MAX_KEY_BYTES, MAX_VALUE_BYTES, key_error, value_error
from ..storage import Storage
from ..version.manifest import TableInfo, ValueType
from . import compression
from .encoder import Encoder, fill_hashes, first_of_other_size
from .layout import PLAIN, ROWS, ZSTD, Footer, slot_shape, stride_size
from .rows import RowEncoder

_SLICE_BYTES = 4 << 20  # of values that are compressed at a time
_OBJECT_BYTES = 40  # what Python spends on a value besides its bytes
_SAMPLE_BYTES = 4 << 20
_SAMPLE_VALUES = 50_000


def hash_keys(keys: pl.Series) -> pl.Series:
    hashes = np.empty(len(keys), np.uint64)
    fill_hashes(keys, hashes)
    return pl.Series("hash", hashes)


def check_limits(batch: pl.DataFrame) -> None:
    keys, values = batch["key"], batch["value"]
    if (row := first_of_other_size(keys, 1, MAX_KEY_BYTES)) is not None:
        raise key_error(keys[row])
    values = values.fill_null(b"") if values.has_nulls() else values  # a change set's removals
    if (row := first_of_other_size(values, 0, MAX_VALUE_BYTES)) is not None:
        raise value_error(keys[row], len(values[row]))


def write_table(
    folder: Storage,
    shard: int,
    batches: Iterable[pl.DataFrame],
    value_type: ValueType | None = None,
    *,
    compress: bool = False,
) -> TableInfo:
    """Write batches of binary `key` and `value` and their `hash`, in strict order of key.

    The bytes written do not depend on where the batches are cut.
    """
    largest_values = [0]
    batches = _checked(batches, largest_values)
    with folder.staging() as file:
        footer = _write(file, batches, compress, value_type == "json")
        file.write(footer.encode())
        checksum = footer.checksum.hex()
        name = f"{shard:05}-{checksum}.sst"
        folder.keep(file, name)
    return TableInfo(name, footer.file_size, footer.keys, checksum, max(largest_values))


def _write(
    target: BinaryIO, batches: Iterable[pl.DataFrame], compress: bool, is_json: bool
) -> Footer:
    codec, dictionary, rows = PLAIN, b"", None
    if compress:
        codec = ZSTD
        dictionary, batches = _compressed(_slices(batches))
    elif is_json:
        rows = RowEncoder()
    file = Encoder(target, rows)
    offset_parts, hash_parts = [np.empty(0, np.uint64)], [np.empty(0, np.uint64)]
    for batch in batches:
        offset_parts.append(np.empty(len(batch), np.uint64))
        hash_parts.append(batch["hash"].to_numpy())
        file.write_records(batch["key"], batch["value"], offset_parts[-1])
    offsets, hashes = np.concatenate(offset_parts), np.concatenate(hash_parts)
    del offset_parts, hash_parts

    records_size = file.size
    if rows and (dictionary := rows.dictionary()):
        codec = ROWS
    file.write(dictionary)
    file.write(_sparse_index(offsets, records_size))
    home_slots = len(offsets) * 4 // 3 + 1
    slots = _hash_index(hashes, offsets, home_slots, records_size)
    file.write(slots.view(np.uint8).data)
    return Footer(
        len(offsets),
        records_size,
        codec,
        len(dictionary),
        home_slots,
        len(slots),
        file.finish(),
    )


def _checked(batches: Iterable[pl.DataFrame], largest_values: list[int]) -> Iterator[pl.DataFrame]:
    """Check the batches, and note their largest values."""
    for batch in filter(len, batches):
        check_limits(batch)
        largest_values.append(int(batch["value"].bin.size().to_numpy().max()))
        yield batch


def _slices(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Of about `_SLICE_BYTES`."""
    for batch in batches:
        sizes = batch["value"].bin.size().cast(pl.Int64) + _OBJECT_BYTES
        start = 0
        for rows in (sizes.cum_sum() // _SLICE_BYTES).rle().struct.field("len"):
            yield batch.slice(start, rows)
            start += rows


def _compressed(slices: Iterator[pl.DataFrame]) -> tuple[bytes, Iterator[pl.DataFrame]]:
    """Train a dictionary on the first values, and compress all with it."""
    held, sampled = [], 0
    samples: list[bytes] = []
    for batch in slices:
        held.append(batch)
        for value in batch["value"]:
            if sampled < _SAMPLE_BYTES and len(samples) < _SAMPLE_VALUES:
                samples.append(value[:_SAMPLE_BYTES])
                sampled += len(value)
        if sampled >= _SAMPLE_BYTES or len(samples) >= _SAMPLE_VALUES:
            break
    dictionary = compression.train(samples)
    compress = compression.Compressor(dictionary)
    return dictionary, (
        batch.with_columns(value=pl.Series(list(map(compress, batch["value"].to_list()))))
        for batch in chain(held, slices)
    )


def _sparse_index(offsets: NDArray[np.uint64], records_size: int) -> bytes:
    """For each stride, the offset of the first record that starts in it or after it."""
    stride = stride_size(len(offsets), records_size)
    firsts = np.searchsorted(offsets, np.arange(0, records_size, stride, dtype=np.uint64))
    return np.append(offsets, np.uint64(records_size))[firsts].astype("<u8").tobytes()


def _hash_index(
    hashes: NDArray[np.uint64], offsets: NDArray[np.uint64], home_slots: int, records_size: int
) -> NDArray[np.void]:
    """Linear probing without a loop: in order of home slot, each key takes the first free one."""
    slot_size, offset_bits, tag_bits = slot_shape(records_size)
    entries = ((hashes >> 32) & ((1 << tag_bits) - 1)) << offset_bits | (offsets + 1)
    rows = np.arange(len(hashes), dtype=np.int64)
    by_home = (((hashes & 0xFFFF_FFFF) * home_slots) >> 32 << 32).view(np.int64) | rows
    by_home.sort()
    places = np.maximum.accumulate((by_home >> 32) - rows) + rows
    # One slot past the last used stays empty, which ends every probe.
    slots = np.zeros(max(home_slots, int(places.max(initial=0)) + 1) + 1, "<u8")
    slots[places] = entries[by_home & 0xFFFF_FFFF]
    return np.ndarray(len(slots), f"V{slot_size}", slots, 0, (8,)).copy()
