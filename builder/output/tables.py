"""Every build's last stage: shuffle by the store's own hash, sort, and write one table a shard."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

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
from ..runtime.exchange import Exchange
from ..runtime.shuffle import BUCKET, power_of_two
from ..runtime.sorting import in_order
from ..runtime.spill import BUCKETS, Span
from ..runtime.task import Task, TaskContext
from .parts import PartCounter, Shape, parts_of
from .storable import MODEL

# Few shards make scans quick. One of this size still sorts in memory under the default budget.
_SHARD_SIZE = 448 * MIB
_HASHES = 1 << 64
_INDEXING_BYTES = 80  # what the writer holds for each key until it has built the hash index


class Written(NamedTuple):
    tables: list[TableInfo]
    model: list[TableInfo]
    value_type: ValueType | None
    parts: dict[str, Part]
    results: list[Any]  # of the job's last stage


def write_tables(
    rows: Dataset,
    folder: Storage,
    prefixes: Sequence[str] | None,
    *,
    compress: bool,
    has_model: bool,
) -> Written:
    """A key's bucket is the top of its hash. With a model, that has the upper half of them."""
    runner, width = rows.plan.runner, BUCKETS // (1 + has_model)
    exchange = runner.execute(rows.plan, rows.map(partial(_hashed, width)).produce, (BUCKET,))
    if len(exchange.value_types) > 1:
        mixed = " and ".join(sorted(exchange.value_types))
        raise InputError(f"the values mix {mixed}: choose one with --value-type")
    value_type: Any = min(exchange.value_types, default=None)
    spans = [_spans_of(exchange, Span(low, low + width)) for low in range(0, BUCKETS, width)]
    shards = len(spans[0])

    def write(context: TaskContext) -> tuple[TableInfo, dict[str, tuple[int, Shape]]]:
        run_size = max(SORT_RUN, context.memory - 416 * MIB)
        ordered = distinct(in_order(context.frames(), ["key"], context.scratch, run_size))
        if context.source >= shards:
            return write_table(folder, context.source, ordered), {}
        parts = PartCounter(prefixes, value_type or "json", shards)
        table = write_table(folder, context.source, parts.counting(ordered), compress=compress)
        return table, parts.result()

    partitions = exchange.by_span([span for some in spans for span in some])
    tasks = [Task(number, [partition]) for number, partition in enumerate(partitions)]
    tables, counts = map(list, zip(*runner.each("write tables", write, tasks), strict=True))
    parts = parts_of(counts[:shards])
    return Written(tables[:shards], tables[shards:], value_type, parts, exchange.results)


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


def _spans_of(exchange: Exchange, whole: Span) -> list[Span]:
    """The range of buckets of each table."""
    pieces = exchange.by_span([whole])[0].pieces
    size, rows = sum(piece.size for piece in pieces), sum(piece.rows for piece in pieces)
    width = whole.high - whole.low
    shards = min(width, power_of_two((size + _INDEXING_BYTES * rows) / _SHARD_SIZE))
    if size > 2 * SORT_RUN and width == BUCKETS:  # for a second core
        shards = max(shards, 2)
    firsts = (
        bisect_left(range(width), shard, key=lambda at: shard_of(at * (_HASHES // width), shards))
        for shard in range(shards + 1)
    )
    return [Span(whole.low + low, whole.low + high) for low, high in pairwise(firsts)]


def _hashed(width: int, frame: pl.DataFrame) -> pl.DataFrame:
    first, frame = width * (MODEL in frame), frame.drop(MODEL, strict=False)
    check_limits(frame)
    hashes = hash_keys(frame["key"])
    buckets = first + hashes // (_HASHES // width)
    return frame.with_columns(hashes, buckets.cast(pl.UInt16).alias(BUCKET))
