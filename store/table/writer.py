"""Writes one table from sorted columnar batches."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from typing import BinaryIO

import numpy as np
import polars as pl
from numpy.typing import NDArray
from xxhash import xxh3_128

from ..errors import NightkvError
from ..limits import MAX_KEY_BYTES, MAX_VALUE_BYTES, key_error, show_key, value_error
from ..manifest import TableInfo
from ..storage import Storage
from ..storage.folder import HUGE_PAGE
from . import compression
from .layout import BLOCK_SIZE, Footer, block_checksum, slot_shape, stride_size
from .lookup import hashes_of

_SLICE_BYTES = 4 << 20  # stays in the processor's cache from encoding to writing
_SHORT = 1 << 14  # sizes that take at most two bytes
_SAMPLE_BYTES = 4 << 20
_SAMPLE_VALUES = 50_000


def hash_keys(keys: pl.Series) -> pl.Series:
    # A few at a time, so that Python's objects for them stay in the processor's cache.
    some = (keys.slice(at, 8192).to_list() for at in range(0, len(keys), 8192))
    return pl.Series("hash", np.frombuffer(b"".join(map(hashes_of, some)), np.uint64))


def check_limits(batch: pl.DataFrame) -> None:
    keys, key_sizes, value_sizes = batch["key"], batch["key"].bin.size(), batch["value"].bin.size()
    for row in ((key_sizes == 0) | (key_sizes > MAX_KEY_BYTES)).arg_true():
        raise key_error(keys[row])
    for row in (value_sizes > MAX_VALUE_BYTES).arg_true():
        raise value_error(keys[row], value_sizes[row])


def write_table(
    folder: Storage, shard: int, batches: Iterable[pl.DataFrame], *, compress: bool = False
) -> TableInfo:
    """Write batches of binary `key` and `value` and their `hash`, in strict order of key.

    The bytes written do not depend on where the batches are cut.
    """
    largest_values = [0]
    slices = _slices(batches, largest_values)
    dictionary = b""
    if compress:
        dictionary, slices = _compressed(slices)
    with folder.staging() as file:
        footer = _write(_ChecksummedFile(file), slices, compress, dictionary)
        file.write(footer.encode())
        checksum = footer.checksum.hex()
        folder.keep(file, name := f"{shard:05}-{checksum}.sst")
    return TableInfo(name, footer.file_size, footer.keys, checksum, max(largest_values))


class _ChecksummedFile:
    """Writes in aligned pieces, so that the kernel can cache and map the file in huge pages."""

    def __init__(self, file: BinaryIO) -> None:
        self.size = 0
        self._file = file
        self._whole = xxh3_128()
        self._checksums: list[int] = []
        self._page = memoryview(bytearray(HUGE_PAGE))

    def write(self, data: bytes | memoryview) -> None:
        data = memoryview(data)
        while data:
            at = self.size % HUGE_PAGE
            part, data = data[: HUGE_PAGE - at], data[HUGE_PAGE - at :]
            self._page[at : at + len(part)] = part
            self.size += len(part)
            if self.size % HUGE_PAGE == 0:
                self._flush(self._page)

    def finish(self) -> bytes:
        """Append the blocks' checksums, and return the checksum of everything."""
        self._flush(self._page[: self.size % HUGE_PAGE])
        checksums = np.array(self._checksums, "<u4").tobytes()
        self._file.write(checksums)
        self._whole.update(checksums)
        return self._whole.digest()

    def _flush(self, page: memoryview) -> None:
        starts = range(0, len(page), BLOCK_SIZE)
        self._checksums += [block_checksum(page[at : at + BLOCK_SIZE]) for at in starts]
        self._whole.update(page)
        self._file.write(page)


def _write(
    file: _ChecksummedFile, slices: Iterable[pl.DataFrame], compressed: bool, dictionary: bytes
) -> Footer:
    offset_parts, hash_parts = [np.empty(0, np.uint64)], [np.empty(0, np.uint64)]
    for batch in slices:
        keys, values = batch["key"], batch["value"]
        heads = _varints(keys.bin.size()) + _varints(values.bin.size()) + keys
        sizes = (heads.bin.size() + values.bin.size()).to_numpy().astype(np.uint64)
        offset_parts.append(np.cumsum(sizes) - sizes + np.uint64(file.size))
        hash_parts.append(batch["hash"].to_numpy())
        file.write(_interleaved(heads, values))
    offsets, hashes = np.concatenate(offset_parts), np.concatenate(hash_parts)
    del offset_parts, hash_parts

    records_size = file.size
    file.write(dictionary)
    file.write(_sparse_index(offsets, records_size))
    home_slots = len(offsets) * 4 // 3 + 1
    slots = _hash_index(hashes, offsets, home_slots, records_size)
    file.write(slots.view(np.uint8).data)
    return Footer(
        len(offsets),
        records_size,
        compressed,
        len(dictionary),
        home_slots,
        len(slots),
        file.finish(),
    )


def _slices(batches: Iterable[pl.DataFrame], largest_values: list[int]) -> Iterator[pl.DataFrame]:
    """Check the batches, note their largest values, and cut them to about `_SLICE_BYTES`."""
    last = pl.Series([b""])
    for batch in batches:
        if batch.is_empty():
            continue
        check_limits(batch)
        keys = batch["key"]
        for row in (keys <= pl.concat([last, keys.head(-1)])).arg_true():
            raise NightkvError(f"the key {show_key(keys[row])} is repeated or out of order")
        last = pl.Series([keys[-1]])
        largest_values.append(int(batch["value"].bin.size().to_numpy().max()))
        sizes = (keys.bin.size() + batch["value"].bin.size()).cast(pl.Int64)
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


def _interleaved(heads: pl.Series, values: pl.Series) -> memoryview:
    """Each head and then its value, as one buffer. The values are copied only once."""
    turns = np.arange(2 * len(heads), dtype=np.uint32).reshape(2, -1).T.ravel()
    parts = pl.concat([heads, values], rechunk=True).gather(turns)
    return parts.cast(pl.List(pl.UInt8)).explode(empty_as_null=False).to_numpy().data


def _varints(numbers: pl.Series) -> pl.Series:
    if (numbers >= _SHORT).any():  # then the records are large, and few
        return pl.Series(list(map(_varint, numbers)))
    return _short_varints().gather(numbers)


@cache
def _short_varints() -> pl.Series:
    return pl.Series(list(map(_varint, range(_SHORT))))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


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
