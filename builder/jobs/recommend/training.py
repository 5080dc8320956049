"""The stages from events to a model: tune on a sample, then find every item's neighbours."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import polars as pl

from ...flow.broadcast import Broadcast, mapped_array
from ...flow.dataset import Dataset, Kept, Partitioned
from ...flow.spill import Frames
from ...flow.task import Context
from .catalogue import Catalogue
from .histories import Histories, HistoryMaker
from .popularity import Popularity
from .settings import Settings
from .timeline import time_at_share

_SAMPLE_EVENTS = 1_000_000
_HELD_OUT = 0.1
TUNED = "tuned"


@dataclass(frozen=True)
class Model:
    """What scoring tasks need, all of it mapped."""

    settings: Settings
    near_items: Broadcast
    near_scores: Broadcast
    by_item: Broadcast  # the popularity's three columns, then each row's total

    def popularity(self) -> Popularity:
        overall, recent, eligible, _ = self.by_item.array()
        return Popularity(overall, recent, eligible > 0)


def tuning_stage(
    events: Partitioned, maker: HistoryMaker, catalogue: Catalogue, pinned: Mapping[str, Any]
) -> Dataset:
    """One task that gives no rows, and notes the settings that it chose and how they scored.

    It holds out the latest events of a sample of users, or a random tenth if there are no times.
    """
    census, sample = maker.census, events.sample(_SAMPLE_EVENTS / max(1, events.rows))
    if maker.held_out is not None:  # an evaluation's test events must stay unseen here too
        unseen = maker.held_out
        sample = sample.map(lambda rows: rows.remove(unseen))
    cutoff = time_at_share(sample, census.window, 1 - _HELD_OUT) if census.window.span else None
    if cutoff is None or cutoff <= (maker.now or census.window.newest or 0) - census.window.span:
        cutoff, held_out = None, pl.struct("user", "item").hash(1) % 10 == 0
    else:
        held_out = pl.col("time") >= cutoff
    trial = replace(maker, held_out=held_out, now=cutoff or maker.now, counted=False)
    histories = trial.apply(sample).named("hold out").keep()

    def tuned(frames: Frames, context: Context) -> list[pl.DataFrame]:
        from .tuning import Trial, tune

        if parts := [part for _, part in Histories.in_blocks(frames)]:
            trial = Trial(Histories.joined(parts), census.item_count, catalogue.on_sale())
            context.tally.notes[TUNED] = tune(trial, census.window.span, pinned)
        return []

    return histories.replicate(1).transform(tuned)


def train(histories: Kept, maker: HistoryMaker, catalogue: Catalogue, settings: Settings) -> Model:
    """Each task sees all histories, in mapped scratch files, and takes every nth item."""
    flow, census = histories.plan.flow, maker.census
    tasks = flow.engine.slots

    def neighbours(_: Frames, context: Context) -> Frames:
        from .model import Matrix, sharpened

        files = (os.path.join(context.scratch, str(n)) for n in count())
        matrix = Matrix(
            lambda: (part for _, part in Histories.in_blocks(context.partitions[0].frames())),
            census.item_count,
            lambda shape, dtype: np.asarray(mapped_array(next(files), shape, dtype)),
        )
        popularity = matrix.popularity(settings.half_life, catalogue.on_sale())
        if context.source == 0:
            context.tally.notes["popularity"] = popularity
        own = np.arange(context.source, census.item_count, tasks, dtype=np.uint32)
        for block, lists in matrix.neighbours(own, popularity, settings):
            near, totals = sharpened(lists, settings.sharpness)
            yield pl.DataFrame({"item": block, **near._asdict(), "total": totals})

    stage = histories.replicate(tasks).holding(census.resident, "the list of items")
    found = stage.transform(neighbours).named("neighbours").keep()
    popularity: Popularity = found.notes()[0]["popularity"]
    shape = census.item_count, max(1, min(settings.neighbours, census.item_count))

    near_items, near_scores = flow.new_array(shape, np.uint32), flow.new_array(shape, np.float32)
    by_item = flow.new_array((4, census.item_count), np.float64)
    by_item[:3] = popularity.overall, popularity.recent, popularity.eligible
    for frame in found.frames():
        own = frame["item"].to_numpy()
        near_items[own], near_scores[own] = frame["items"].to_numpy(), frame["scores"].to_numpy()
        by_item[3, own] = frame["total"]
    shared = map(flow.broadcast_array, (near_items, near_scores, by_item))
    return Model(settings, *shared)
