"""Joins within one task. Neither side's hot key, nor their product, is ever held whole."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, get_args

import polars as pl

from ..errors import JobError
from ..rows.batches import Frames, batched, size_of, sliced
from ..rows.memory import CHUNK, SORT_RUN
from ..rows.values import as_text, null_if_empty
from ..runtime.sorting import in_order
from ..runtime.spill import PieceWriter

type How = Literal["inner", "left", "full", "semi", "anti"]
type Strategy = Literal["merge", "hash", "broadcast"]
type Side = Callable[[], Frames]  # gives the side's frames anew, and at least one
HOWS, STRATEGIES = get_args(How.__value__), get_args(Strategy.__value__)


def in_common_types(
    own: pl.DataFrame, other: pl.DataFrame, on: Sequence[str]
) -> dict[str, pl.Expr]:
    """Times and decimals are spelled by their precision, so equal ones may differ as text."""
    casts = {}
    for name in (name for name in on if name in own and name in other):
        key, kinds = pl.col(name), (own[name].dtype, other[name].dtype)
        if kinds[0] == kinds[1]:
            continue
        unit: Any = "ns" if any(getattr(kind, "time_unit", "") == "ns" for kind in kinds) else "us"
        if all(kind in (pl.Date, pl.Datetime) for kind in kinds):
            zone = "UTC" if any(getattr(kind, "time_zone", None) for kind in kinds) else None
            casts[name] = key.cast(pl.Datetime(unit, zone))
        elif all(kind == pl.Duration for kind in kinds):
            casts[name] = key.cast(pl.Duration(unit))
        elif pl.Decimal in kinds and all(kind.is_numeric() for kind in kinds):
            scale = max(getattr(kind, "scale", 0) for kind in kinds)
            is_float = any(kind.is_float() for kind in kinds)
            casts[name] = key.cast(pl.Float64 if is_float else pl.Decimal(38, scale))
    return casts


def aligner(
    own: pl.DataFrame, other: pl.DataFrame, on: Sequence[str], *, is_right: bool
) -> Callable[[pl.DataFrame], pl.DataFrame]:
    """Makes one side's keys comparable with the other's: where types differ, both become text."""
    for side in (own, other):
        if side.width and (missing := set(on) - set(side.columns)):
            raise JobError(f"can't join on {sorted(missing)}: one side has {side.columns}")
    if not own.width:  # an empty file has no columns at all
        return lambda _: other.select(on).clear()
    casts = in_common_types(own, other, on)
    differ = [n for n in on if n not in casts and other.width and own[n].dtype != other[n].dtype]

    def aligned(rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.with_columns(*(as_text(rows[name]) for name in differ), **casts)
        # A blank key is no key, and matches nothing.
        texts = (rows[name] for name in on if is_right and rows[name].dtype == pl.String)
        return rows.with_columns(map(null_if_empty, texts))

    return aligned


def hash_join(
    left: Side, right: Side, on: Sequence[str], how: How, scratch: str, counts: list[int]
) -> Frames:
    """Hold the right partition and stream the left. If a hot key bloats the right, merge."""
    table = next(batched(right(), SORT_RUN))
    if how == "full" or size_of(table) >= SORT_RUN:
        del table
        yield from merge_join(left, right, on, how, scratch, counts)
    else:
        for rows in batched(left(), CHUNK):
            yield from probe(rows, [table], table.clear(), on, how, counts)


def merge_join(
    left: Side, right: Side, on: Sequence[str], how: How, scratch: str, counts: list[int]
) -> Frames:
    """Sort both sides, then meet each run of left rows with the right blocks in its key range."""
    no_right = next(right()).clear()
    with open(os.path.join(scratch, os.urandom(8).hex()), "wb") as file:
        writer = PieceWriter(file)
        blocks, firsts, lasts = [], [], []
        for frame in in_order((part.drop_nulls(on) for part in right()), on, scratch):
            for block in sliced(frame, CHUNK):
                blocks.append(writer.write(block))
                firsts.append(block.select(on).row(0))
                lasts.append(block.select(on).row(-1))
    for frame in in_order(left(), on, scratch):
        for rows in sliced(frame, CHUNK) if len(frame) else [frame]:
            keys, near = rows.select(on).drop_nulls(), []
            if len(keys):
                near = blocks[bisect_left(lasts, keys.row(0)) : bisect_right(firsts, keys.row(-1))]
            loaded = (block.load() for block in near)
            yield from probe(rows, loaded, no_right, on, "left" if how == "full" else how, counts)
    if how == "full":
        no_left = next(left()).clear()
        for rows in merge_join(right, left, on, "anti", scratch, [0, 0]):
            yield no_left.join(rows, on, how="full", coalesce=True, maintain_order="right")


def probe(
    rows: pl.DataFrame,
    blocks: Iterable[pl.DataFrame],
    no_right: pl.DataFrame,
    on: Sequence[str],
    how: How,
    counts: list[int],
) -> Frames:
    """Join `rows` to the blocks that hold all their possible partners. Count those matched."""
    unmatched = rows
    for block in blocks:
        if how in ("inner", "left"):
            for part in _within_bounds(rows, block, on):
                yield part.join(block, on, maintain_order="left_right")
        if how == "semi":
            yield unmatched.join(block, on, how="semi", maintain_order="left")
        unmatched = unmatched.join(block, on, how="anti", maintain_order="left")
    counts[0] += len(rows) - len(unmatched)
    counts[1] += len(rows)
    if how == "anti":
        yield unmatched
    else:  # also when empty, so that the columns are known downstream
        yield unmatched.join(no_right, on, how=how, maintain_order="left")


def _within_bounds(rows: pl.DataFrame, block: pl.DataFrame, on: Sequence[str]) -> Frames:
    """Cut `rows` so that no part's matches take much more than a chunk."""
    partners = block.group_by(on).len("__partners")
    matches = rows.select(on).join(partners, on, how="left", maintain_order="left")["__partners"]
    row_size = size_of(rows) // max(1, len(rows)) + size_of(block) // max(1, len(block))
    parts = matches.fill_null(0).cast(pl.Int64).cum_sum() * row_size // (2 * CHUNK)
    start = 0
    for length in parts.rle().struct.field("len"):
        yield rows.slice(start, length)
        start += length
