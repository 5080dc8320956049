"""The stages from events to a model: tune on a sample, then find every item's neighbours."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import polars as pl

from ...flow.broadcast import Broadcast, mapped_array
from ...flow.dataset import Kept, Partitioned
from ...flow.spill import Frames, stacked
from ...flow.task import Context
from .catalogue import Catalogue
from .histories import Histories, HistoryMaker
from .popularity import Popularity
from .settings import Settings
from .timeline import time_at_share

_SAMPLE_EVENTS = 1_000_000
_HELD_OUT = 0.1


@dataclass(frozen=True)
class Model:
    """What scoring tasks need, all of it mapped."""

    near_items: Broadcast
    near_scores: Broadcast
    popularity_columns: Broadcast
    settings: Settings

    def popularity(self) -> Popularity:
        overall, recent, eligible = self.popularity_columns.array()
        return Popularity(overall, recent, eligible > 0)


def choose_settings(
    events: Partitioned, maker: HistoryMaker, catalogue: Catalogue, pinned: Mapping[str, Any]
) -> tuple[Settings, dict[str, Any]]:
    """Hold out the latest events of a sample of users, or a random tenth if there are no times."""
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

        trial = Trial(Histories.of(stacked(frames)), census.item_count, catalogue.on_sale())
        context.tally.notes["tuned"] = tune(trial, census.window.span, pinned)
        return []

    tuning = histories.replicate(1).holding(census.resident, "tuning").transform(tuned)
    result: tuple[Settings, dict[str, Any]] = tuning.named("tune").keep().notes()[0]["tuned"]
    return result


def train(histories: Kept, maker: HistoryMaker, catalogue: Catalogue, settings: Settings) -> Model:
    """Each task sees all histories, in mapped scratch files, and takes every nth item."""
    flow, census, rows = histories.plan.flow, maker.census, histories.rows
    tasks = flow.engine.slots

    def neighbours(frames: Frames, context: Context) -> Frames:
        from .model import Matrix, sharpened

        files = (os.path.join(context.scratch, str(n)) for n in count())
        matrix = Matrix(
            map(Histories.of, frames),
            rows,
            census.item_count,
            lambda shape, dtype: mapped_array(next(files), shape, dtype),
        )
        popularity = matrix.popularity(settings.half_life, catalogue.on_sale())
        if context.source == 0:
            context.tally.notes["popularity"] = popularity
        own = np.arange(context.source, census.item_count, tasks, dtype=np.uint32)
        for block, lists in matrix.neighbours(own, popularity, settings):
            near = sharpened(lists, block, popularity, settings)
            yield pl.DataFrame({"item": block, "items": near.items, "scores": near.scores})

    stage = histories.replicate(tasks).holding(census.resident, "the list of items")
    found = stage.transform(neighbours).named("neighbours").keep()
    popularity: Popularity = found.notes()[0]["popularity"]
    shape = census.item_count, max(1, min(settings.neighbours, census.item_count))

    def spread(column: str, dtype: Any) -> Broadcast:
        def fill(array: Any) -> None:
            for frame in found.frames():
                array[frame["item"].to_numpy()] = frame[column].to_numpy()

        return flow.broadcast_array(shape, dtype, fill)

    columns = np.array([popularity.overall, popularity.recent, popularity.eligible])
    shared = flow.broadcast_array(columns.shape, np.float64, lambda out: np.copyto(out, columns))
    return Model(spread("items", np.uint32), spread("scores", np.float32), shared, settings)
