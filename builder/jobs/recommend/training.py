"""The stage that finds every item's neighbours."""

import os
from dataclasses import dataclass
from itertools import count

import numpy as np
import polars as pl

from ...batches import Frames
from ...flow.broadcast import Broadcast, mapped_array
from ...flow.dataset import Kept
from ...flow.task import Context
from .catalogue import Catalogue
from .histories import Histories, HistoryMaker
from .popularity import Popularity
from .settings import Settings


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
