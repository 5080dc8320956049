"""The stage that finds every item's neighbours."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ... import Broadcast, Flow, Frames, Kept, TaskContext
from .catalogue import Catalogue
from .histories import Histories, HistoryMaker
from .model import Links, Matrix, sharpened
from .popularity import Popularity
from .settings import Settings
from .tastes import Tastes, mixed

_BYTES_A_TASK = 24 << 20  # of histories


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
    """Histories are linked once. Each machine maps the links, and a task takes every nth item."""
    summary, held = maker.summary, (maker.summary.resident, "the list of items")

    def link(_: Frames, context: TaskContext) -> list[pl.DataFrame]:
        matrix = Matrix(
            lambda: (part for _, part in Histories.in_blocks(context.frames())),
            summary.item_count,
            context.new_array,
        )
        popularity = matrix.popularity(settings.half_life, catalogue.boost())
        makers = (
            lambda: matrix.to_users(settings, np.arange(summary.item_count)),
            lambda: matrix.to_items(popularity, settings),
            lambda: Tastes.of(matrix.parts, popularity, settings.tastes),
        )
        for array in makers[context.source]():
            context.share(array)
        context.set_result(None if context.source else popularity)
        return []

    stage = histories.replicate(2 + bool(settings.tastes)).holding(*held).transform(link)
    linked = stage.named("links").keep()
    (popularity,), (to_users, to_items, *tastes) = linked.results(), linked.arrays()
    tasks = max(flow.workers, histories.size // _BYTES_A_TASK)

    def neighbours(frames: Frames, context: TaskContext) -> Frames:
        own = np.arange(next(frames).item(), summary.item_count, tasks, dtype=np.uint32)
        matrix = Links(*(each.array() for each in to_users + to_items))
        for block, lists in matrix.neighbours(own, own, summary.item_count, settings):
            near, strengths = sharpened(lists, settings.sharpness)
            for arrays in tastes:
                by_taste = Tastes(*(a.array() for a in arrays)).neighbours(
                    block, near.items.shape[1]
                )
                near = mixed(near, by_taste, settings.taste_weight, summary.item_count)
            yield pl.DataFrame({"item": block, **near._asdict(), "strength": strengths})

    firsts = flow.from_frame(pl.DataFrame({"first": range(min(tasks, summary.item_count))}), 1)
    found = firsts.holding(*held).transform(neighbours).named("neighbours").keep()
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
