"""`top`: the most frequent items, overall or for each key."""

from functools import partial
from itertools import chain

import polars as pl

from ..flow.dataset import Dataset
from ..flow.flow import Flow
from ..flow.sorting import in_groups, regrouped
from ..flow.spill import Frames
from ..flow.task import Context
from ..inputs.columns import JSON, Column
from ..job import Job
from .usual_names import ITEM

_PAIR = ["key", "item"]


class Top(Job):
    item: str | None = None
    key: str | None = None
    top: int = 10
    cache = True

    def run(self, flow: Flow) -> Dataset:
        columns = [Column("item", "id", self.item, ITEM)]
        if self.key:
            columns.append(Column("key", "id", self.key))
        counts = flow.read(columns=columns).map(self._counted)
        if not self.key:
            # One key would mean one task. Each item is counted where it hashes to instead.
            counts = counts.partition("item").transform(self._best).named("count")
        return counts.partition("key").transform(self._best).map(_as_lists).named("rank")

    def _identity(self) -> object:
        return "top"  # the map work depends on the columns alone, which the ledger knows

    def _counted(self, rows: pl.DataFrame) -> pl.DataFrame:
        for column in rows.columns:
            self.skip(f"no {column}", rows[column].null_count())
            rows = rows.drop_nulls(column)
        rows = rows.select(
            pl.col("key") if self.key else pl.lit("top").alias("key"),
            "item",
            count=pl.lit(1, pl.Int64),
        )
        # Summing here pays only where pairs repeat within a chunk.
        sample = rows.gather_every(8)
        return _summed(rows) if sample.hash_rows().n_unique() < 0.9 * len(sample) else rows

    def _best(self, frames: Frames, context: Context) -> Frames:
        best = partial(_ranked, top=self.top)
        sums = map(_summed, in_groups(frames, _PAIR, context.scratch, _summed))
        first, second = next(sums, None), next(sums, None)
        if second is None:
            return iter([] if first is None else [best(first)])
        # The partition was too large for memory, so it comes sorted, with keys across frames.
        return map(best, regrouped(map(best, chain([first, second], sums)), ["key"], best))


def _summed(counts: pl.DataFrame) -> pl.DataFrame:
    return counts.group_by(_PAIR, maintain_order=True).agg(pl.col("count").sum())


def _ranked(sums: pl.DataFrame, top: int) -> pl.DataFrame:
    ordered = sums.sort("key", "count", "item", descending=[False, True, False])
    key = pl.col("key")
    return ordered.filter(key.ne_missing(key.shift(top)))


def _as_lists(best: pl.DataFrame) -> pl.DataFrame:
    entries = best.select("key", entry=pl.struct("item", "count").struct.json_encode())
    lists = entries.group_by("key", maintain_order=True).agg(pl.col("entry").str.join(","))
    return lists.select("key", pl.format("[{}]", "entry").alias(JSON))
