"""`nightkv evaluate`: the recommender beside its baselines, on events that it has not seen."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from ....store import clock
from ... import (
    BuildOptions,
    Flow,
    Frames,
    InputError,
    Partitioned,
    Progress,
    Sources,
    TaskContext,
    open_flow,
)
from .histories import Histories, HistoryMaker
from .job import Recommend, Trained
from .timeline import times_at_shares

TEST_INPUT = "test"


def evaluate(
    job: Recommend,
    inputs: Sources,
    options: BuildOptions | None = None,
    progress: Progress | None = None,
    test_share: float = 0.2,
) -> dict[str, Any]:
    """Recall, NDCG and coverage at `job.top`, averaged over known users who have new items.

    The test events are the input named `test`, or else the latest `test_share` of all.
    """
    with open_flow(job, inputs, options, progress) as flow:
        events, maker, split = _split(job, flow, test_share)
        trained = job.train(flow, events, maker)
        flow.report.pop("lines")
        return {"split": split, "top": job.top, **_measure(trained, job.top), **flow.report}


def _split(job: Recommend, flow: Flow, test_share: float) -> tuple[Partitioned, HistoryMaker, str]:
    events = job.reader().read(flow)
    if not events.rows:
        raise InputError("the input has no usable event")
    summary = job.summary_of(flow, events)
    if flow.has(TEST_INPUT):
        test = job.reader().read(flow, TEST_INPUT)
        if not test.rows:
            raise InputError("the test file has no usable event")
        marked = test.map(lambda rows: rows.with_columns(test=True, time=pl.lit(None, pl.Int64)))
        events = events.concat(marked.partition("user")).partition("user")
        # Test items need numbers too, but the window is that of the training events alone.
        summary = replace(job.summary_of(flow, events), typical_amount=summary.typical_amount)
        return events, replace(job.maker(summary), held_out=pl.col("test")), "the test file"
    cutoffs = times_at_shares(events, summary.window, [1 - test_share])
    if not cutoffs or summary.window.newest is None:
        raise InputError("the events have no times to split by: give --time, or a file with --test")
    (cutoff,) = cutoffs
    span = max(1, summary.window.span - (summary.window.newest - cutoff))
    summary = replace(summary, window=replace(summary.window, newest=cutoff, span=span))
    maker = replace(job.maker(summary), held_out=pl.col("time") >= cutoff)
    return events, maker, f"the events from {clock.stamp(cutoff)} on"


def _measure(trained: Trained, top: int) -> dict[str, Any]:
    model = trained.model

    def measured(frames: Frames, context: TaskContext) -> Frames:
        from . import kernels, metrics
        from .lists import scorer_of
        from .model import Scorer

        popularity, scorer = model.popularity(), scorer_of(model)
        timeless = Scorer.without_neighbours(replace(popularity, recent=popularity.overall))
        methods = {"nightkv": scorer.for_users, "popular": timeless.by_popularity}
        if model.settings.half_life:
            methods["trending"] = scorer.by_popularity
        for _, histories in Histories.in_blocks(frames):
            users = metrics.testable(histories)
            for method, rank in methods.items() if users.users else ():
                lists = rank(users, top)
                yield pl.DataFrame(
                    {
                        "method": [method],
                        "users": users.users,
                        "recall": metrics.recall(lists, users).sum(),
                        "ndcg": metrics.ndcg(lists, users).sum(),
                        "items": pl.Series(
                            [np.setdiff1d(lists.items, kernels.NONE).tolist()],
                            dtype=pl.List(pl.UInt32),
                        ),
                    }
                )

    sums = trained.histories.transform(measured).named("measure").collect()
    if sums.is_empty():
        raise InputError("no known user has a new item among the test events")
    recommendable = int(model.popularity().eligible.sum())
    means = sums.group_by("method", maintain_order=True).agg(
        (pl.col("recall", "ndcg").sum() / pl.col("users").sum()).round(4),
        coverage=(pl.col("items").explode().n_unique() / recommendable).round(4),
    )
    return {
        "users": int(sums.filter(method="nightkv")["users"].sum()),
        "methods": {row.pop("method"): row for row in means.to_dicts()},
    }
