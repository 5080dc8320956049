"""One pass over the events for what later stages must know of them all."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ....store.version.contents import Timeline
from ... import Broadcast, Flow, Frames, Kept, TaskContext
from ..codebook import Codebook
from . import timeline
from .catalogue_rows import CatalogueRows
from .events import Events
from .timeline import Window

# The leading bits of a positive float are a bin of a histogram, good for a median within 12%.
_DROPPED_BITS = 20
_MAGNITUDES = 1 << (31 - _DROPPED_BITS)
_BYTES_AN_ITEM = 128  # of the arrays that tasks keep for each item
_BYTES_AN_ENTRY = 48  # besides its ID and the catalogue's columns


@dataclass(frozen=True)
class LogSummary:
    items: Broadcast  # every item's ID, sorted; an item's number is its place here
    item_count: int
    window: Window
    typical_amount: float
    best_rating: float  # the top of the scale
    resident: int
    timeline: Timeline | None


def summarise(flow: Flow, events: Events, since: str | None, as_of: int | None) -> LogSummary:
    def count(frames: Frames, context: TaskContext) -> Frames:
        items = Codebook()
        hours = timeline.hourly(pl.Series([], dtype=pl.Int64))
        magnitudes = np.zeros(_MAGNITUDES, np.int64)
        best = 0.0
        for rows in frames:
            items.codes(rows["item"])
            times = rows["time"] if as_of is None else rows["time"].filter(rows["time"] <= as_of)
            hours = timeline.merged([hours, timeline.hourly(times)])
            if "rating" in rows.columns:
                best = max(best, _top_of(rows["rating"]))
            if "amount" in rows.columns:
                given = rows["amount"].filter(rows["amount"] > 0).to_numpy()
                magnitudes += np.bincount(
                    given.view(np.int32) >> _DROPPED_BITS, minlength=_MAGNITUDES
                )
        context.set_result((hours, magnitudes, best))
        yield items.texts().sort().to_frame("item")

    by_user = events.by_user
    columns = [name for name in ("item", "time", "amount", "rating") if name in by_user.columns]
    found = by_user.select(*columns, tasks=flow.workers).transform(count).named("list items").keep()
    all_hours, magnitudes, bests = zip(*found.results(), strict=True)
    if found.size > 32 << 20:  # too many repeats to merge here
        found = found.reduce("item", _distinct, _distinct).named("list items").keep()
    flow.will_hold(_most_held(found, events.listing))
    items = found.collect("the list of items").unique().sort("item")
    passed = np.cumsum(sum(magnitudes))
    median = np.int32(np.searchsorted(passed, passed[-1] / 2) << _DROPPED_BITS).view(np.float32)
    hours = timeline.merged(list(all_hours))
    window = timeline.window_of(hours, since, as_of)
    return LogSummary(
        flow.broadcast(items),
        len(items),
        window,
        float(median) or 1.0,
        max(bests) or 1.0,
        3 * int(items.estimated_size()) + _BYTES_AN_ITEM * len(items),
        timeline.summary_of(hours, window),
    )


def _most_held(found: Kept, listing: CatalogueRows | None) -> int:
    """By a task of the last stage: each item's ID, its arrays and its entry.

    A frame that is broadcast or collected takes three times its size.
    """
    hashes = [frame["item"].hash() for frame in found.frames()]
    count = pl.concat(hashes).n_unique() if hashes else 0
    ids = found.size * count // max(1, found.rows)
    entries = ids + _BYTES_AN_ENTRY * count + (listing.size if listing else 0)
    return max(3 * (ids + entries) + _BYTES_AN_ITEM * count, 3 * found.size)


def _top_of(ratings: pl.Series) -> float:
    """A number past 100 is a code for something else."""
    return float(ratings.filter(ratings <= 100).to_numpy().max(initial=0))


def _distinct(items: pl.DataFrame) -> pl.DataFrame:
    return items.unique(maintain_order=True)
