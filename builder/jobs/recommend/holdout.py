"""The stages that hold events out of a sample of users, and tune on them."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import reduce
from typing import Any

import polars as pl

from ... import Dataset, Frames, Partitioned, TaskContext
from .catalogue import Catalogue
from .histories import Histories, HistoryMaker
from .settings import Settings
from .timeline import HOUR, times_at_shares

_SAMPLE_EVENTS = 1_000_000
_MOST_FOLDS = 5
_MOST_THREADS = 4
_HELD_OUT = 0.1


def tuning_stage(
    workers: int,
    events: Partitioned,
    maker: HistoryMaker,
    catalogue: Catalogue,
    pinned: Mapping[str, Any],
) -> Dataset:
    """One task that gives no rows. Its result is the chosen settings and their score."""
    summary, sample = maker.summary, events.sample(_SAMPLE_EVENTS / events.rows)
    if (unseen := maker.held_out) is not None:  # an evaluation's test events stay unseen here too
        sample = sample.map(lambda rows: rows.remove(unseen))
    count = max(1, min(_MOST_FOLDS, _SAMPLE_EVENTS // events.rows))
    folds = _folds(sample, replace(maker, counted=False), count)
    numbered = (_numbered(fold, number) for number, fold in enumerate(folds))
    histories = reduce(Dataset.concat, numbered).named("hold out").keep()
    fold_count = len(folds)

    def tuned(frames: Frames, context: TaskContext) -> list[pl.DataFrame]:
        from .tuning import tune
        from .validation import MOST_NEIGHBOURS, Fold, Validation

        if len(blocks := pl.concat([*frames] or [pl.DataFrame()])):
            parts = ([h for _, h in Histories.in_blocks([f])] for f in blocks.partition_by("fold"))
            on_sale = catalogue.on_sale()
            sources = MOST_NEIGHBOURS // fold_count // pinned.get("neighbours", Settings.neighbours)
            # The other workers soon wait, so this takes their cores.
            with ThreadPoolExecutor(min(workers, context.cores, _MOST_THREADS)) as pool:
                validation = Validation(
                    [Fold(Histories.joined(p), on_sale, pool.map, sources) for p in parts]
                )
                context.set_result(tune(validation, summary.window.span, pinned))
        return []

    return histories.replicate(1).transform(tuned)


def _folds(sample: Dataset, maker: HistoryMaker, count: int) -> list[Dataset]:
    """Histories without their latest tenth; for a small log, also as they stood before that.

    What was in fashion at one moment is a single observation, however many users there are.
    Without times, a random tenth is held out.
    """
    window, time = maker.summary.window, pl.col("time")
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
