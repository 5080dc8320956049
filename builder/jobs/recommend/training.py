"""The stage that finds every item's neighbours."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ... import Broadcast, Flow, Frames, Kept, TaskContext
from . import sharing
from .catalogue import Catalogue
from .histories import Histories, HistoryMaker
from .popularity import Popularity
from .settings import Settings

_LINK_BYTES_A_TASK = 32 << 20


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

    def link(_: Frames, context: TaskContext) -> Frames:
        from .model import Matrix
        from .tastes import Tastes

        matrix = Matrix(
            lambda: (part for _, part in Histories.in_blocks(context.frames())),
            summary.item_count,
            context.new_array,
        )
        popularity = matrix.popularity(settings.half_life, catalogue.boost())
        arrays = (
            Tastes.of(matrix.parts, popularity, settings.tastes)
            if context.source
            else matrix.links(popularity, settings, np.arange(summary.item_count))
        )
        context.set_result((popularity, sharing.layout_of(arrays)))
        return sharing.as_frames(arrays)

    stage = histories.replicate(1 + bool(settings.tastes)).holding(*held).transform(link)
    linked = stage.named("links").keep()
    popularity, layouts = linked.results()[0][0], [layout for _, layout in linked.results()]
    links, *tastes = sharing.broadcast(flow, linked.frames(), layouts)
    tasks = max(flow.workers, linked.size // _LINK_BYTES_A_TASK)
    del linked

    def neighbours(frames: Frames, context: TaskContext) -> Frames:
        from .model import Links, sharpened
        from .tastes import Tastes, mixed

        own = np.arange(next(frames).item(), summary.item_count, tasks, dtype=np.uint32)
        matrix = Links(*(each.array() for each in links))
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
