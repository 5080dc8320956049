"""Sorting and grouping of more rows than fit in memory."""

import os
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

import polars as pl

from ...store.sizes import show_size
from ..errors import BudgetError
from ..rows.batches import Frames, batched, detached, size_of, sliced, stacked
from ..rows.memory import SORT_RUN
from .spill import Piece, PieceWriter

type Combine = Callable[[pl.DataFrame], pl.DataFrame]
_BLOCK = 256 << 10  # a merge holds one of these from each run
_ROW, _LEAD = "__row", "__lead"


def sorted_by(frame: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """A stable sort. Text goes by its first bytes as a number, at several times the speed."""
    if frame[by[0]].dtype not in (pl.String, pl.Binary):
        return frame.sort(by, maintain_order=True)
    leads, are_whole = _leads(frame[by[0]].cast(pl.Binary))
    ties = by[1:] if are_whole else by
    return frame.with_columns(leads).sort(_LEAD, *ties, maintain_order=True).drop(_LEAD)


def in_order(
    frames: Iterable[pl.DataFrame], by: Sequence[str], scratch: str, run_size: int = SORT_RUN
) -> Frames:
    """The rows sorted by the columns `by`. Equal ones keep their order."""
    only, runs = _runs(frames, run_size, None)
    if only is None:
        yield from _merged(runs, by, scratch, run_size)
    elif only.width:
        yield sorted_by(only, by)


def in_groups(
    frames: Iterable[pl.DataFrame], by: Sequence[str], scratch: str, combine: Combine | None = None
) -> Frames:
    """Frames that never part the rows of one key. If there are several, they are sorted.

    `combine` shrinks rows that pile up, so that a hot key is never held whole.
    """
    only, runs = _runs(frames, SORT_RUN, combine)
    if only is None:
        yield from regrouped(_merged(runs, by, scratch, SORT_RUN), by, combine)
    elif only.width:
        yield only


def regrouped(frames: Frames, by: Sequence[str], combine: Combine | None = None) -> Frames:
    """Sorted frames, cut anew so that none ends within a key."""
    last_key = None
    for frame in frames:
        if last_key is not None:
            frame = stacked([last_key, frame])
        same = frame.select(pl.all_horizontal(pl.col(by).eq_missing(pl.col(by).last()))).to_series()
        cut = len(frame) - int(same.sum())
        if cut:
            yield frame.head(cut)
        last_key = detached(frame.slice(cut))
        if combine and size_of(last_key) > SORT_RUN // 2:
            last_key = combine(last_key)
        if size_of(last_key) > 2 * SORT_RUN:
            raise BudgetError(
                f"the key {last_key.select(by).row(0)} has over {show_size(2 * SORT_RUN)} of rows, "
                "too many to hand over whole: give reduce a combine function, or use stream"
            )
    if last_key is not None:
        yield last_key


def _leads(keys: pl.Series) -> tuple[pl.Series, bool]:
    """Numbers in the keys' order, and whether they tell all different keys apart.

    Each holds what follows the prefix that all keys share. If there is room, its last byte is the
    length of that, or padding would tie "a" with "a\\0".
    """
    ends: list[Any] = [keys.min() or b"", keys.max() or b""]
    differing = (at for at, (a, b) in enumerate(zip(*ends, strict=False)) if a != b)
    rests = keys.bin.slice(next(differing, len(ends[0])), 16)
    sizes = rests.bin.size()
    width, dtype = (16, pl.UInt128()) if (sizes >= 8).any() else (8, pl.UInt64())
    padded = (rests + pl.Series([bytes(width)])).bin.head(width)
    leads = padded.bin.reinterpret(dtype=dtype, endianness="big").alias(_LEAD)
    return (leads, False) if (sizes == width).any() else (leads + sizes.cast(dtype), True)


def _runs(
    frames: Iterable[pl.DataFrame], size: int, combine: Combine | None
) -> tuple[pl.DataFrame | None, Frames]:
    """All rows as one frame if they fit in `size`, or else frames of that size."""
    frames = iter(frames)
    held = pl.DataFrame()
    while size_of(held := next(batched(chain([held], frames), size))) >= size:
        if combine:
            held = detached(combine(held))
        if size_of(held) > size // 2:
            runs = batched(chain(_handed_over([held]), frames), size)
            return None, map(combine, runs) if combine else runs
    return held, iter(())


def _handed_over(frames: list[pl.DataFrame]) -> Frames:
    while frames:
        yield frames.pop()


def _merged(runs: Frames, by: Sequence[str], scratch: str, size: int) -> Frames:
    """Spill sorted runs in blocks, then read the blocks in order of their first rows.

    Whatever sorts before the next unread block's first row is final.
    """
    order = [*by, _ROW]
    blocks: list[Piece] = []
    first_rows, rows = [], 0
    with open(os.path.join(scratch, os.urandom(8).hex()), "wb") as file:
        writer = PieceWriter(file)
        for run in runs:
            run = sorted_by(
                run.with_columns(pl.int_range(rows, rows + len(run)).alias(_ROW)), order
            )
            rows += len(run)
            parts = list(sliced(run, _BLOCK))
            blocks += map(writer.write, parts)
            first_rows.append(detached(stacked(part.select(order).head(1) for part in parts)))
            del run, parts
    firsts = stacked(first_rows).with_row_index("__block").sort(order)
    held: list[pl.DataFrame] = []
    loaded = 0
    for place, block in enumerate(firsts.drop_in_place("__block")):
        if loaded >= min(size, SORT_RUN) // 2:
            frame = sorted_by(stacked([*held, firsts.slice(place, 1)]), order)
            cut = frame[_ROW].index_of(firsts[_ROW][place])
            assert cut is not None
            held, loaded = [detached(frame.slice(cut + 1))], 0
            yield frame.head(cut).drop(_ROW)
        held.append(blocks[block].load())
        loaded += blocks[block].size
    yield sorted_by(stacked(held), order).drop(_ROW)
    os.unlink(file.name)
