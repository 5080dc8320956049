"""The stage that finds every item's neighbours."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ... import Broadcast, Flow, Frames, Kept, TaskContext
from .catalogue import Catalogue
from .histories import Histories, HistoryMaker
from .popularity import Popularity
from .settings import Settings


@dataclass(frozen=True)
class Neighbours:
    """What scoring tasks need, all of it mapped."""

    settings: Settings
    near_items: Broadcast
    near_scores: Broadcast
    by_item: Broadcast  # the popularity's three columns, then each row's strength

    def popularity(self) -> Popularity:
        return Popularity(*self.by_item.array()[:3])


def train(
    flow: Flow, histories: Kept, maker: HistoryMaker, catalogue: Catalogue, settings: Settings
) -> Neighbours:
    """Each task sees all histories, in mapped scratch files, and takes every nth item."""
    summary, tasks = maker.summary, flow.workers

    def neighbours(_: Frames, context: TaskContext) -> Frames:
        from .model import Matrix, sharpened
        from .tastes import Tastes, mixed

        matrix = Matrix(
            lambda: (part for _, part in Histories.in_blocks(context.frames())),
            summary.item_count,
            context.new_array,
        )
        popularity = matrix.popularity(settings.half_life, catalogue.boost())
        if context.source == 0:
            context.set_result(popularity)
        own = np.arange(context.source, summary.item_count, tasks, dtype=np.uint32)
        tastes = Tastes(matrix.parts, popularity, settings.tastes) if settings.tastes else None
        for block, lists in matrix.neighbours(own, popularity, settings):
            near, strengths = sharpened(lists, settings.sharpness)
            if tastes:
                by_taste = tastes.neighbours(block, near.items.shape[1])
                near = mixed(near, by_taste, settings.taste_weight, summary.item_count)
            yield pl.DataFrame({"item": block, **near._asdict(), "strength": strengths})

    stage = histories.replicate(tasks).holding(summary.resident, "the list of items")
    found = stage.transform(neighbours).named("neighbours").keep()
    popularity: Popularity = found.results()[0]
    shape = summary.item_count, max(1, min(settings.neighbours, summary.item_count))

    near_items, near_scores = flow.new_array(shape, np.uint32), flow.new_array(shape, np.float32)
    by_item = flow.new_array((4, summary.item_count), np.float64)
    by_item[:3] = popularity.overall, popularity.recent, popularity.boost
    for frame in found.frames():
        own = frame["item"].to_numpy()
        near_items[own] = items = frame["items"].to_numpy()
        near_scores[own] = frame["scores"].to_numpy() * popularity.boost.take(items, mode="clip")
        by_item[3, own] = frame["strength"]
    shared = map(flow.broadcast, (near_items, near_scores, by_item))
    return Neighbours(settings, *shared)
