"""The shuffle. A key hashes to one of 65,536 buckets, and a reducing task takes a range of them.

Output is cut up before its total size is known, and is grouped into tasks afterwards. So what a
map task wrote last night still serves tonight, when there is more data and there are more tasks.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from ..rows.batches import Frames, size_of, stacked
from ..rows.memory import PARTITION
from ..rows.values import as_text
from .spill import BUCKETS, Piece, Span

BUCKET = "__bucket"
_SMALLEST_PIECE = 128 << 10  # smaller ones cost more in calls than they save in reading
_SKEW_SAMPLE = 500


@dataclass(frozen=True)
class Partition:
    """The rows that one task gets from one earlier stage, in the order they were written."""

    schema: pl.DataFrame
    pieces: list[Piece]
    span: Span
    columns: list[str] | None = None  # if not all

    def frames(self) -> Frames:
        if not self.pieces and self.schema.width:
            yield self.schema.drop(BUCKET, strict=False)
        low, high = self.span
        schema = self.schema.schema
        for piece in self.pieces:
            frame = piece.load(self.columns)
            if piece.span.low < low or piece.span.high > high:
                frame = frame.filter(frame[BUCKET].is_between(low, high - 1))
            if frame.schema != schema:
                frame = stacked([self.schema, frame])
            if BUCKET in schema:
                frame.drop_in_place(BUCKET)
            yield frame


def buckets_of(frame: pl.DataFrame, by: Sequence[str]) -> pl.Series:
    # Polars' hash changes between releases, so it only routes rows; it never places a stored key.
    return (_keys(frame, by).hash_rows(1) // (1 << 48)).cast(pl.UInt16).alias(BUCKET)


def _keys(frame: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """As text, 42 is one key whether a file gave it as a string, an integer or a float."""
    keys = map(frame.get_column, by)
    return pl.DataFrame([key if key.dtype == pl.Binary else as_text(key) for key in keys])


def split(frame: pl.DataFrame, fanout: int) -> Iterator[tuple[Span, pl.DataFrame]]:
    """Cut a frame that has a bucket column into equal ranges of buckets."""
    count = min(fanout, power_of_two(size_of(frame) / _SMALLEST_PIECE / 2))
    if count == 1:
        yield Span(), frame
        return
    width = BUCKETS // count
    parts = frame[BUCKET].to_numpy() // width
    frame, start = frame.rechunk()[np.argsort(parts, kind="stable")], 0
    for part, rows in enumerate(np.bincount(parts).tolist()):
        yield Span(part * width, (part + 1) * width), frame.slice(start, rows)
        start += rows


def hottest(frame: pl.DataFrame, by: Sequence[str]) -> Counter[Any]:
    """The most frequent key of a sample, with an estimate of its rows."""
    step = max(1, len(frame) // _SKEW_SAMPLE)
    sample = Counter(_keys(frame.sample(len(frame) // step, seed=1), by).rows())
    return Counter({key: rows * step for key, rows in sample.most_common(1) if rows > 4})


def fanout_for(size: int, usual: int, most: int) -> int:
    """How finely to cut a stage's output. It seldom changes, as the ledger depends on it."""
    return min(most, usual) if size < 1 << 30 else most


def spans_for(size: int, fanout: int, whole: Span) -> list[Span]:
    """Ranges for `size` bytes: small enough for memory, and enough of them for a few cores."""
    count = max(power_of_two(size / PARTITION), min(8, power_of_two(size / (1 << 20))))
    return equal_spans(min(count, fanout), whole)


def equal_spans(count: int, whole: Span) -> list[Span]:
    width = whole.high - whole.low
    count = min(count, width)
    bounds = [whole.low + width * n // count for n in range(count + 1)]
    return [Span(low, high) for low, high in pairwise(bounds)]


def power_of_two(at_least: float) -> int:
    return 1 << max(0, int(-(-at_least // 1)) - 1).bit_length()
