"""Every build's last stage: shuffle by the store's own hash, sort, and write one table a shard."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from ...store.contents import Part
from ...store.limits import show_key
from ...store.manifest import TableInfo, ValueType
from ...store.storage import Storage
from ...store.table.lookup import shard_of
from ...store.table.writer import check_limits, hash_keys, write_table
from ..api.dataset import Dataset
from ..errors import InputError
from ..rows.batches import Frames, detached
from ..rows.memory import MIB, SORT_RUN
from ..runtime.shuffle import BUCKET, power_of_two
from ..runtime.sorting import in_order
from ..runtime.spill import BUCKETS, Span
from ..runtime.task import Task, TaskContext
from .parts import PartCounter, Shape, parts_of

# Few shards make scans quick. One of this size still sorts in memory under the default budget.
_SHARD_SIZE = 448 * MIB
_BUCKET = (1 << 64) // BUCKETS  # hashes
_INDEXING_BYTES = 80  # what the writer holds for each key until it has built the hash index


def write_tables(
    rows: Dataset, folder: Storage, prefixes: Sequence[str] | None, *, compress: bool
) -> tuple[list[TableInfo], ValueType | None, dict[str, Part]]:
    runner = rows.plan.runner
    exchange = runner.execute(rows.plan, rows.map(_hashed).produce, (BUCKET,))
    value_types = exchange.value_types
    if len(value_types) > 1:
        mixed = " and ".join(sorted(value_types))
        raise InputError(f"the values mix {mixed}: choose one with --value-type")

    value_type: Any = min(value_types, default=None)

    def write(context: TaskContext) -> tuple[TableInfo, dict[str, tuple[int, Shape]]]:
        run_size = max(SORT_RUN, context.memory - 416 * MIB)
        ordered = in_order(context.frames(), ["key"], context.scratch, run_size)
        parts = PartCounter(prefixes, value_type or "json", shards)
        frames = parts.counting(distinct(ordered))
        return write_table(folder, context.source, frames, compress=compress), parts.result()

    shards = min(
        BUCKETS, power_of_two((exchange.size + _INDEXING_BYTES * exchange.rows) / _SHARD_SIZE)
    )
    shards = max(shards, 2) if exchange.size > 2 * SORT_RUN else shards  # for a second core
    partitions = exchange.by_span(_spans_of(shards))
    tasks = [Task(shard, [partition]) for shard, partition in enumerate(partitions)]
    tables, counts = zip(*runner.each("write tables", write, tasks), strict=True)
    return list(tables), value_type, parts_of(list(counts))


def distinct(ordered: Iterable[pl.DataFrame]) -> Frames:
    """Drop repeated rows, and refuse a key with two values."""
    last = None
    for frame in ordered:
        if frame.is_empty():
            continue
        before = frame.shift(1) if last is None else pl.concat([last, frame.head(-1)])
        last = detached(frame.tail(1))
        repeated = frame["key"].eq_missing(before["key"])
        if repeated.any():
            for row in (repeated & frame["value"].ne_missing(before["value"])).arg_true():
                raise InputError(
                    f"the key {show_key(frame['key'][row])} has two different values, "
                    f"{show_key(before['value'][row])} and {show_key(frame['value'][row])}: "
                    "give each key one"
                )
            frame = frame.filter(~repeated)
        yield frame


def _spans_of(shards: int) -> list[Span]:
    """A key's bucket is the top of its hash, so each shard is a range of buckets."""
    bounds = [
        bisect_left(range(BUCKETS), shard, key=lambda bucket: shard_of(bucket * _BUCKET, shards))
        for shard in range(shards + 1)
    ]
    return list(map(Span, bounds, bounds[1:]))


def _hashed(frame: pl.DataFrame) -> pl.DataFrame:
    check_limits(frame)
    hashes = hash_keys(frame["key"])
    return frame.with_columns(hashes, (hashes // _BUCKET).cast(pl.UInt16).alias(BUCKET))
