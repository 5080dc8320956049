"""The stages that hold events out of a sample of users, and tune on them."""

import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial, reduce

import polars as pl

from ... import Dataset, Flow, Frames, Kept, Partitioned, TaskContext
from .catalogue import Catalogue
from .histories import Histories, HistoryMaker
from .timeline import HOUR, times_at_shares
from .tuning import Brief, tune
from .validation import MOST_NEIGHBOURS, Fold, Validation

_SAMPLE_EVENTS = 1_000_000
_MOST_FOLDS = 5
_MOST_THREADS = 4
_HELD_OUT = 0.1
_FEWEST_USERS = 100  # with fewer to test on, a choice would be noise


def tuning_stage(
    flow: Flow,
    events: Partitioned,
    maker: HistoryMaker,
    catalogue: Catalogue,
    brief: Brief,
) -> Dataset | None:
    """One task that gives no rows. Its result is the chosen settings and their score."""
    sample = events.sample(_SAMPLE_EVENTS / events.rows)
    if (unseen := maker.held_out) is not None:  # an evaluation's test events stay unseen here too
        sample = sample.map(lambda rows: rows.remove(unseen))
    count = max(1, min(_MOST_FOLDS, _SAMPLE_EVENTS // events.rows))
    quiet, held_out = replace(maker, counted=False), "latest events"
    folds = _by_time(sample, quiet, count)
    histories, users, share = _kept(folds) if folds else (None, 0, 0)
    if users < _FEWEST_USERS or share < 0.005:  # there are no times, or users don't return
        folds, held_out = _within_users(sample, quiet, min(count, 3)), "random events"
        histories, users, _ = _kept(folds)
    if users < _FEWEST_USERS or not histories:
        flow.report["tuning"] = {"skipped": f"only {users} users to test on"}
        return None
    fold_count, workers, span = len(folds), flow.workers, maker.summary.window.span
    has_repeats = maker.exclude == "none"

    def tuned(frames: Frames, context: TaskContext) -> list[pl.DataFrame]:
        blocks = pl.concat(frames).partition_by("fold")
        parts = ([histories for _, histories in Histories.in_blocks([f])] for f in blocks)
        boost = (catalogue.boost() > 0).astype(float)  # a boost is a wish, and no prediction
        sources = MOST_NEIGHBOURS // fold_count // brief.start.neighbours
        # The other workers soon wait, so this takes their cores.
        with ThreadPoolExecutor(min(workers, context.cores, _MOST_THREADS)) as pool:
            validation = Validation(
                [Fold(Histories.joined(p), boost, pool.map, sources) for p in parts]
            )
            chosen, facts = tune(validation, brief, span, has_repeats)
        del validation
        gc.collect()  # the folds' caches refer back to them, and this worker needs the room
        context.set_result((chosen, facts | {"held_out": held_out}))
        return []

    return histories.replicate(1).transform(tuned).named("tune")


def _kept(folds: list[Dataset]) -> tuple[Kept, int, float]:
    """The folds' histories, the most users that one has to test on, and their share of all."""
    numbered = (fold.transform(partial(_numbered, number)) for number, fold in enumerate(folds))
    histories = reduce(Dataset.concat, numbered).named("hold out").keep()
    counts = pl.DataFrame(histories.results(), ["fold", "testable", "users"], orient="row")
    _, testable, users = counts.group_by("fold").sum().sort("testable", "fold").row(-1)
    return histories, testable, testable / max(1, users)


def _numbered(number: int, frames: Frames, context: TaskContext) -> Frames:
    counts = [number, 0, 0]
    context.set_result(counts)
    for blocks in frames:
        for _, histories in Histories.in_blocks([blocks]):
            counts[1] += int((histories.each_user(histories.wanted) > 0).sum())
            counts[2] += histories.users
        yield blocks.with_columns(fold=number)


def _within_users(sample: Dataset, maker: HistoryMaker, count: int) -> list[Dataset]:
    tenth = pl.struct("user", "item").hash(1) % 10
    return [replace(maker, held_out=tenth == number).apply(sample) for number in range(count)]


def _by_time(sample: Dataset, maker: HistoryMaker, count: int) -> list[Dataset]:
    """Histories without their latest tenth; for a small log, also as they stood before that.

    What was in fashion at one moment is a single observation, however many users there are.
    """
    window, time = maker.summary.window, pl.col("time")
    shares = [1 - _HELD_OUT * (number + 1) for number in range(count)]
    oldest = (window.newest or 0) - window.span
    cutoffs = times_at_shares(sample, window, shares) if window.span else []
    cutoffs = list(dict.fromkeys(cutoff for cutoff in cutoffs if cutoff > oldest + HOUR))

    def fold(cutoff: int, end: int | None) -> Dataset:
        earlier = sample if end is None else sample.map(lambda rows: rows.remove(time >= end))
        return replace(maker, held_out=time >= cutoff, now=cutoff).apply(earlier)

    return list(map(fold, cutoffs, [None, None, *cutoffs], strict=False))
