"""`top`: the most frequent items, overall or for each key."""

from functools import partial
from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ...store.limits import MAX_KEY_BYTES
from .. import Column, Dataset, Flow, Frames, Job, TaskContext, json_column
from .codebook import Codebook
from .grouping import grouped, places_of
from .usual_names import ITEM, WEAK_ITEM


class Top(Job):
    item: str | None = None
    key: str | None = None
    top: int = 10
    cache = True

    def run(self, flow: Flow) -> Dataset:
        flow.parts = ()
        an_id = partial(Column, kind="id", skip_empty=True, placeholders=True)
        columns = [an_id("item", name=self.item, usual=ITEM, weak=WEAK_ITEM)]
        if self.key:
            columns.append(an_id("key", name=self.key, longest=MAX_KEY_BYTES, is_subject=True))
        counts = flow.read(columns=columns).map(_counted)
        if not self.key:
            # One key would mean one task. Each item is counted where it hashes to instead.
            counts = counts.partition("item").transform(self._best).named("count")
        return counts.partition("key").transform(self._best).map(_as_lists).named("rank")

    def _best(self, frames: Frames, context: TaskContext) -> Frames:
        best = partial(_summed, top=self.top)
        groups = map(best, context.in_groups(frames, ["key", "item"], _summed))
        first, second = next(groups, None), next(groups, None)
        if first is None or second is None:
            return iter([] if first is None else [first])
        # The partition was too large for memory, so it comes sorted, with keys across frames.
        return map(best, context.in_groups(chain([first, second], groups), ["key"], best))


def _counted(rows: pl.DataFrame) -> pl.DataFrame:
    key = pl.col("key") if "key" in rows else pl.lit("top").alias("key")
    rows = rows.select(key, "item", count=pl.lit(1, pl.Int64))
    # Summing here pays only where pairs repeat within a chunk.
    sample = rows.gather_every(8)
    return _summed(rows) if sample.hash_rows().n_unique() < 0.9 * len(sample) else rows


def _summed(counts: pl.DataFrame, top: int | None = None) -> pl.DataFrame:
    """One row a key and item. With `top`, only each key's best, in order and ties by item."""
    if counts.is_empty():
        return counts
    keys, key_places = _in_order(counts["key"])
    items, item_places = _in_order(counts["item"])
    pairs, rows, starts = grouped(key_places * len(items) + item_places)
    key, item = np.divmod(pairs, len(items))
    count = np.add.reduceat(counts["count"].to_numpy().take(rows), starts)
    if top:
        _, order, _ = grouped(key * (count.max() + 1) + (count.max() - count))
        order = order[key != np.append(np.full(top, -1), key)[: len(key)]]
        key, item, count = key[order], item[order], count[order]
    return pl.DataFrame({"key": keys.gather(key), "item": items.gather(item), "count": count})


def _in_order(texts: pl.Series) -> tuple[pl.Series, NDArray[np.int64]]:
    """The distinct texts in order, and each row's place among them."""
    book = Codebook()
    codes = book.codes(texts)
    distinct = book.texts()
    order = distinct.arg_sort()
    return distinct.gather(order), places_of(order.to_numpy()).take(codes)


def _as_lists(best: pl.DataFrame) -> pl.DataFrame:
    entries = best.select(
        pl.col("key").set_sorted(), entry=pl.struct("item", "count").struct.json_encode()
    )
    lists = entries.group_by("key", maintain_order=True).agg("entry")
    return lists.select("key", value=json_column("[" + lists["entry"].list.join(",") + "]"))
