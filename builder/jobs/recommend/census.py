"""One pass over the events for what later stages must know of them all."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ...flow.broadcast import Broadcast
from ...flow.dataset import Partitioned
from ...flow.spill import Frames, detached, size_of
from ...flow.task import Context
from ...memory import CHUNK
from . import timeline
from .arithmetic import power
from .timeline import Window

_BYTES_AN_ITEM = 80  # of the arrays that tasks keep for each item


@dataclass(frozen=True)
class Census:
    items: Broadcast  # every item's ID, sorted; an item's number is its place here
    item_count: int
    window: Window
    typical_amount: float
    resident: int


def take_census(events: Partitioned, since: str | None, as_of: int | None) -> Census:
    def count(frames: Frames, context: Context) -> Frames:
        items, hours, exponents, amounts = pl.Series("item", [], pl.String), [], 0, 0
        for rows in frames:
            new = rows["item"].filter(~rows["item"].is_in(items.implode())).unique()
            items = detached(pl.concat([items, new]).to_frame())["item"] if len(new) else items
            times = rows["time"] if as_of is None else rows["time"].filter(rows["time"] <= as_of)
            hours = [timeline.merged([*hours, timeline.hourly(times)])]
            if "amount" in rows.columns:
                given = rows["amount"].filter(rows["amount"] > 0).to_numpy()
                exponents += int(np.frexp(given)[1].sum(dtype=np.int64))
                amounts += len(given)
        context.tally.notes.update(hours=hours[0], exponents=exponents, amounts=amounts)
        yield items.sort().to_frame()

    columns = [name for name in ("item", "time", "amount") if name in events.columns]
    tasks = events.plan.flow.engine.slots
    found = events.select(*columns, tasks=tasks).transform(count).named("list items").keep()
    notes, flow = found.notes(), events.plan.flow
    if found.size > 4 * CHUNK:  # too many repeats to merge here
        found = found.reduce("item", _distinct, _distinct).named("list items").keep()
    items = found.collect("the list of items").unique().sort("item")
    # The amounts' geometric mean, near enough, from a sum of integers that no order can change.
    exponent = sum(n["exponents"] for n in notes) / max(1, sum(n["amounts"] for n in notes))
    return Census(
        flow.broadcast(items),
        len(items),
        timeline.window_of(timeline.merged([n["hours"] for n in notes]), since, as_of),
        float(power(np.array([2.0]), exponent - 0.5)[0]),
        3 * size_of(items) + _BYTES_AN_ITEM * len(items),
    )


def _distinct(items: pl.DataFrame) -> pl.DataFrame:
    return items.unique(maintain_order=True)
