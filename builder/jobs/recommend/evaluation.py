"""`nightkv evaluate`: the recommender beside its baselines, on events that it has not seen."""

from dataclasses import replace
from typing import Any

import polars as pl

from ....store import clock
from ... import BuildOptions, Flow, Frames, InputError, Progress, Sources, TaskContext, open_flow
from .events import Events
from .histories import HistoryMaker
from .job import Recommend, Trained
from .measuring import of_baskets, of_users
from .timeline import times_at_shares

TEST_INPUT = "test"
_MOST_TEST_EVENTS = 200_000  # for the next click and for orders


def evaluate(
    job: Recommend,
    inputs: Sources,
    options: BuildOptions | None = None,
    progress: Progress | None = None,
    test_share: float = 0.2,
    compare: dict[str, float | None] | None = None,
) -> dict[str, Any]:
    """Recall, NDCG and coverage at `job.top`, averaged over known users with test events.

    The test events are the input named `test`, or else the latest `test_share` of all. With
    `compare`, a second model has those settings in place of the first one's.
    """
    with open_flow(job, inputs, options, progress) as flow:
        events, maker, split = split_for_test(job, flow, test_share)
        models = {"nightkv": job.train(flow, events, maker)}
        report = {name: value for name, value in flow.report.items() if name != "lines"}
        if compare:
            changed = {"pinned": report["model"] | compare, "tune": False, "neighbours": None}
            models["compared"] = Recommend(**job.parameters() | changed).train(flow, events, maker)
        return {
            "split": split,
            "top": job.top,
            "with_repeats": job.exclude != "seen",
            **_for_users(models, job.top),
            "tasks": _for_baskets(events, maker, models["nightkv"], job.top),
            **report,
        }


def split_for_test(
    job: Recommend, flow: Flow, test_share: float
) -> tuple[Events, HistoryMaker, str]:
    events = job.read(flow)
    if not events.by_user.rows:
        raise InputError("the input has no usable event")
    summary = job.summary_of(flow, events)
    if flow.has(TEST_INPUT):
        test = job.reader().read(flow, TEST_INPUT).by_user
        if not test.rows:
            raise InputError("the test file has no usable event")
        marks: Any = {"test": True, "time": pl.lit(None, pl.Int64), "test_time": pl.col("time")}
        marked = test.map(lambda rows: rows.with_columns(**marks)).partition("user")
        events = events._replace(by_user=events.by_user.concat(marked).partition("user"))
        # Test items need numbers too, but the window is that of the training events alone.
        summary = replace(job.summary_of(flow, events), typical_amount=summary.typical_amount)
        return events, replace(job.maker(summary), held_out=pl.col("test")), "the test file"
    cutoffs = times_at_shares(events.by_user, summary.window, [1 - test_share])
    if not cutoffs or summary.window.newest is None:
        raise InputError("the events have no times to split by: give --time, or a file with --test")
    (cutoff,) = cutoffs
    span = max(1, summary.window.span - (summary.window.newest - cutoff))
    summary = replace(summary, window=replace(summary.window, newest=cutoff, span=span))
    maker = replace(job.maker(summary), held_out=pl.col("time") >= cutoff)
    return events, maker, f"the events from {clock.stamp(cutoff)} on"


def _for_users(models: dict[str, Trained], top: int) -> dict[str, Any]:
    first = models["nightkv"]
    catalogue, neighbours = first.catalogue, {name: m.neighbours for name, m in models.items()}

    def measured(frames: Frames, _: TaskContext) -> Frames:
        return of_users(frames, neighbours, catalogue, top)

    sums = first.histories.transform(measured).named("measure").collect()
    if sums.is_empty() or "nightkv" not in sums["method"]:
        return {"users": 0, "methods": {}}
    users, total = pl.col("users").sum(), pl.col("recall").sum()
    spread = ((pl.col("squares").sum() - total * total / users).clip(0)).sqrt() / users
    recommendable = int((first.neighbours.popularity().boost > 0).sum())
    means = sums.group_by("method", maintain_order=True).agg(
        (pl.col("recall", "ndcg").sum() / users).round(4),
        coverage=(pl.col("items").explode().drop_nulls().n_unique() / recommendable).round(4),
        interval=(1.96 * spread).round(4),
        users=users,
    )
    methods = {row.pop("method"): row for row in means.to_dicts()}
    extra = {
        name: {n: row[n] for n in ("recall", "interval", "users")}
        for name in ("difference", "again")
        if (row := methods.pop(name, None))
    }
    return {"users": methods["nightkv"]["users"], "methods": methods, **extra}


def _for_baskets(events: Events, maker: HistoryMaker, model: Trained, top: int) -> dict[str, Any]:
    assert maker.held_out is not None
    is_wanted = maker.held_out & (pl.col("strength") > 0) & ~pl.col("item").is_in(maker.blocked)
    sample = events.by_user.sample(5 * _MOST_TEST_EVENTS / events.by_user.rows)
    held = sample.map(lambda rows: rows.filter(is_wanted)).keep()
    given = maker.summary, model.catalogue, model.neighbours, model.together, top

    def measured(frames: Frames, context: TaskContext) -> list[pl.DataFrame]:
        context.set_result(of_baskets(pl.concat(frames), *given))
        return []

    (tasks,) = held.replicate(1).transform(measured).named("measure").keep().results()
    return dict(tasks)
