"""An evaluation's tasks: what each kind of list scores on the test events."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from ... import Frames
from ..codebook import Codebook
from . import metrics
from .catalogue import Catalogue
from .histories import Histories
from .kernels.sparse import NONE
from .lists import scorer_of
from .model import Array, Ranked, Scorer
from .summary import LogSummary
from .training import Neighbours
from .visitors import NOBODY

_CLICKS, _CART, _VISIT = 5, 3, 1_800  # items that are given, and the longest pause in seconds


def of_users(
    frames: Frames, models: dict[str, Neighbours], catalogue: Catalogue, top: int
) -> Frames:
    """Sums over the users, for each method."""
    scorers = {name: scorer_of(model, catalogue) for name, model in models.items()}
    scorer, settings = scorers["nightkv"], models["nightkv"].settings
    timeless = replace(scorer.popularity, recent=scorer.popularity.overall)
    methods: dict[str, Any] = {name: each.for_users for name, each in scorers.items()}
    methods["popular"] = Scorer.without_neighbours(timeless).by_popularity
    if settings.half_life:
        methods["trending"] = scorer.by_popularity
    for _, histories in Histories.in_blocks(frames):
        if (users := metrics.testable(histories)).users:
            ranked = {name: rank(users, top) for name, rank in methods.items()}
            if (users.bought[~users.barred] > 0).any():
                ranked["own purchases"] = scorer.by_purchases(users, top)
            recalls = {name: metrics.recall(lists, users) for name, lists in ranked.items()}
            for name, lists in ranked.items():
                yield _sums(name, recalls[name], lists, users)
            if "compared" in recalls:
                gains = recalls["compared"] - recalls["nightkv"]
                yield _sums("difference", gains, ranked["compared"], users)
        unbarred = histories._replace(
            barred=np.zeros_like(histories.barred), wanted=histories.rebought
        )
        if (users := metrics.testable(unbarred)).users:
            lists = scorer.by_purchases(users, top)
            yield _sums("again", metrics.recall(lists, users), lists, users)


def of_baskets(
    events: pl.DataFrame,
    summary: LogSummary,
    catalogue: Catalogue,
    neighbours: Neighbours,
    together: Neighbours | None,
    top: int,
) -> dict[str, Any]:
    """The next click, from those before it in a visit; and the rest of an order, from its start."""
    numbers = Codebook(summary.items.frame()["item"]).codes(events["item"])
    events = events.with_columns(
        item=numbers, time="test_time" if "test_time" in events else "time"
    )
    tasks = {}
    clicks = events.drop_nulls("time").filter(~pl.col("user").str.starts_with(NOBODY))
    clicks = clicks.sort("user", "time", maintain_order=True)
    is_new = pl.col("user").ne_missing(pl.col("user").shift()) | (pl.col("time").diff() > _VISIT)
    visits = clicks.select("item", basket=is_new.cum_sum())
    baskets = _baskets(visits, pl.col("item").tail(_CLICKS + 1))
    if len(baskets):
        tasks["next click"] = _hits(scorer_of(neighbours, catalogue), baskets, 0.5, top)
    if together and "order" in events:
        lines = events.filter("bought").drop_nulls("order").select("item", basket="order")
        baskets = _baskets(lines, pl.col("item").head(_CART + 1))
        if len(baskets):
            tasks["order completion"] = _hits(scorer_of(together, catalogue), baskets, 1, top)
    return tasks


def _baskets(rows: pl.DataFrame, items: pl.Expr) -> pl.Series:
    lists = rows.unique(maintain_order=True).group_by("basket", maintain_order=True).agg(items)
    return lists.filter(pl.col("item").list.len() > 1)["item"]


def _hits(scorer: Scorer, baskets: pl.Series, fading: float, top: int) -> dict[str, Any]:
    """How well the others of a basket foretell its last item."""
    lengths = baskets.list.len().to_numpy().astype(np.int64) - 1
    given = (
        baskets.list.eval(pl.element().head(pl.len() - 1)).explode(empty_as_null=False).to_numpy()
    )
    back = np.repeat(np.cumsum(lengths), lengths) - 1 - np.arange(len(given))
    histories, last = Histories.of_baskets(lengths, given, fading**back), baskets.list.last()
    hits, popular = (
        rank(histories, top).items == last.to_numpy()[:, None]
        for rank in (scorer.for_baskets, scorer.by_popularity)
    )
    return {
        "cases": len(baskets),
        "hit_rate": round(float(hits.any(axis=1).mean()), 4),
        "mrr": round(float((hits / np.arange(1, top + 1)).sum(axis=1).mean()), 4),
        "popular": round(float(popular.any(axis=1).mean()), 4),
    }


def _sums(method: str, recall: Array, lists: Ranked, users: Histories) -> pl.DataFrame:
    items = pl.Series([np.setdiff1d(lists.items, NONE).tolist()], dtype=pl.List(pl.UInt32))
    sums = {
        "recall": recall.sum(),
        "squares": recall @ recall,
        "ndcg": metrics.ndcg(lists, users).sum(),
    }
    return pl.DataFrame({"method": [method], "users": users.users, "items": items, **sums})
