"""Frames in bounded sizes."""

import io
from collections.abc import Iterable, Iterator

import polars as pl

from .memory import CHUNK

type Frames = Iterator[pl.DataFrame]
PAIR_OVERHEAD = 100  # about what Python spends on a key and a value besides their bytes


def size_of(frame: pl.DataFrame) -> int:
    # Polars' estimate leaves out the 16 bytes that point to each string.
    strings = sum(isinstance(dtype, pl.String | pl.Binary) for dtype in frame.dtypes)
    return int(frame.estimated_size()) + 16 * strings * len(frame)


def bytes_in(frame: pl.DataFrame, *columns: str) -> int:
    """The summed lengths of binary columns."""
    return sum(int(frame[name].bin.size().cast(pl.Int64).sum()) for name in columns)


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
    return pl.read_ipc_stream(serialised(frame))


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


def serialised(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    frame.write_ipc_stream(buffer)
    return buffer.getvalue()
