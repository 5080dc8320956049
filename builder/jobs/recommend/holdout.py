"""The stages that hold events out of a sample of users, and tune on them."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import reduce
from typing import Any

import polars as pl

from ...batches import Frames, stacked
from ...flow.dataset import Dataset, Partitioned
from ...flow.task import Context
from ...machine import available_cores
from .catalogue import Catalogue
from .histories import Histories, HistoryMaker
from .settings import Settings
from .timeline import HOUR, times_at_shares

TUNED = "tuned"
_SAMPLE_EVENTS = 1_000_000
_MOST_FOLDS = 5
_MOST_THREADS = 4
_HELD_OUT = 0.1


def tuning_stage(
    events: Partitioned, maker: HistoryMaker, catalogue: Catalogue, pinned: Mapping[str, Any]
) -> Dataset:
    """One task that gives no rows, and notes the settings that it chose and how they scored."""
    census, sample = maker.census, events.sample(_SAMPLE_EVENTS / events.rows)
    if (unseen := maker.held_out) is not None:  # an evaluation's test events stay unseen here too
        sample = sample.map(lambda rows: rows.remove(unseen))
    count = max(1, min(_MOST_FOLDS, _SAMPLE_EVENTS // events.rows))
    folds = _folds(sample, replace(maker, counted=False), count)
    numbered = (_numbered(fold, number) for number, fold in enumerate(folds))
    histories = reduce(Dataset.concat, numbered).named("hold out").keep()
    fold_count = len(folds)
    slots = events.plan.flow.engine.slots  # the other workers soon wait, so it takes their cores

    def tuned(frames: Frames, context: Context) -> list[pl.DataFrame]:
        from .trials import MOST_NEIGHBOURS, Fold, Trial
        from .tuning import tune

        if len(blocks := stacked(frames)):
            parts = ([h for _, h in Histories.in_blocks([f])] for f in blocks.partition_by("fold"))
            on_sale = catalogue.on_sale()
            sources = MOST_NEIGHBOURS // fold_count // pinned.get("neighbours", Settings.neighbours)
            with ThreadPoolExecutor(min(slots, available_cores(), _MOST_THREADS)) as pool:
                trial = Trial(
                    [Fold(Histories.joined(p), on_sale, pool.map, sources) for p in parts]
                )
                context.tally.notes[TUNED] = tune(trial, census.window.span, pinned)
        return []

    return histories.replicate(1).transform(tuned)


def _folds(sample: Dataset, maker: HistoryMaker, count: int) -> list[Dataset]:
    """Histories without their latest tenth; for a small log, also as they stood before that.

    What was in fashion at one moment is a single observation, however many users there are.
    Without times, a random tenth is held out.
    """
    window, time = maker.census.window, pl.col("time")
    shares = [1 - _HELD_OUT * (number + 1) for number in range(count)]
    oldest = (window.newest or 0) - window.span
    cutoffs = times_at_shares(sample, window, shares) if window.span else []
    cutoffs = list(dict.fromkeys(cutoff for cutoff in cutoffs if cutoff > oldest + HOUR))
    if not cutoffs:
        return [replace(maker, held_out=pl.struct("user", "item").hash(1) % 10 == 0).apply(sample)]

    def fold(cutoff: int, end: int | None) -> Dataset:
        earlier = sample if end is None else sample.map(lambda rows: rows.remove(time >= end))
        return replace(maker, held_out=time >= cutoff, now=cutoff).apply(earlier)

    return list(map(fold, cutoffs, [None, None, *cutoffs]))


def _numbered(fold: Dataset, number: int) -> Dataset:
    return fold.map(lambda blocks: blocks.with_columns(fold=number))
