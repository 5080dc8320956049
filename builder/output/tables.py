"""Every build's last stage: shuffle by the store's own hash, sort, and write one table a shard."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import polars as pl

from ...store.limits import show_key
from ...store.storage import Storage
from ...store.table.lookup import shard_of
from ...store.table.writer import check_limits, hash_keys, write_table
from ...store.version.contents import Part
from ...store.version.manifest import TableInfo, ValueType
from ..api.dataset import Dataset
from ..errors import InputError
from ..rows.batches import Frames, bytes_in, detached
from ..rows.memory import MIB, SORT_RUN
from ..runtime.exchange import Exchange
from ..runtime.shuffle import BUCKET, power_of_two
from ..runtime.sorting import in_order
from ..runtime.spill import BUCKETS, Span
from ..runtime.task import Task, TaskContext
from .parts import Counts, PartCounter, parts_of
from .storable import MODEL

# Few shards make scans quick. One of this size still sorts in memory under the default budget.
_SHARD_SIZE = 448 * MIB
_FANOUT = 8  # for a usual input, which fills no more tables. Each piece has a cost
_HASHES = 1 << 64
_ROW_BYTES = 42  # what a row takes in memory besides its key and value
_INDEXING_BYTES = 80  # what the writer holds for each key until it has built the hash index


class Written(NamedTuple):
    tables: list[TableInfo]
    model: list[TableInfo]
    value_type: ValueType | None
    parts: dict[str, Part]
    results: list[Any]  # of the job's last stage


def write_tables(
    rows: list[Dataset],
    folder: Storage,
    prefixes: Sequence[str] | None,
    *,
    compress: bool,
    has_model: bool,
    value_type: ValueType | None = None,
) -> Written:
    """A key's bucket is the top of its hash. With a model, that has the upper half of them."""
    runner, width = rows[0].plan.runner, BUCKETS // (1 + has_model)
    exchange, found = shuffled(rows, width)
    value_type = value_type or found
    stored = sum((output.tally.stored for output in exchange.outputs), Counter[Any]())
    spans = [
        spans_of(
            shards_for(stored[low, "bytes"], stored[low, "rows"], width), Span(low, low + width)
        )
        for low in range(0, BUCKETS, width)
    ]
    shards = len(spans[0])

    def write(context: TaskContext) -> tuple[TableInfo, Counts]:
        if context.source >= shards:
            return write_table(folder, context.source, ordered(context)), {}
        parts = PartCounter(prefixes, value_type or "json", shards)
        batches = parts.counting(ordered(context))
        table = write_table(folder, context.source, batches, value_type, compress=compress)
        return table, parts.result()

    tasks = tasks_over(exchange, [span for some in spans for span in some])
    tables, counts = map(list, zip(*runner.each("write tables", write, tasks), strict=True))
    parts = parts_of(counts[:shards])
    return Written(tables[:shards], tables[shards:], value_type, parts, exchange.results)


def shuffled(rows: list[Dataset], width: int = BUCKETS) -> tuple[Exchange, ValueType | None]:
    hashed = (each.transform(partial(_hashed, width)) for each in rows)
    runner = rows[0].plan.runner
    parents = tuple(
        runner.execute(replace(each.plan, usual_fanout=_FANOUT), each.produce, (BUCKET,))
        for each in hashed
    )
    exchange = Exchange([output for parent in parents for output in parent.outputs], parents)
    if len(exchange.value_types) > 1:
        mixed = " and ".join(sorted(exchange.value_types))
        raise InputError(f"the values mix {mixed}: choose one with --value-type")
    return exchange, next(iter(exchange.value_types), None)


def tasks_over(exchange: Exchange, spans: list[Span]) -> list[Task]:
    return [Task(number, [partition]) for number, partition in enumerate(exchange.by_span(spans))]


def ordered(context: TaskContext) -> Frames:
    run_size = max(SORT_RUN, context.memory - 416 * MIB)
    return distinct(in_order(context.frames(), ["key"], context.scratch, run_size))


def distinct(frames: Iterable[pl.DataFrame]) -> Frames:
    """Drop repeated rows, and refuse a key with two values."""
    last = None
    for frame in frames:
        if frame.is_empty():
            continue
        before = frame.shift(1) if last is None else pl.concat([last, frame.head(-1)])
        last = detached(frame.tail(1))
        repeated = frame["key"].eq_missing(before["key"])
        if repeated.any():
            for row in (repeated & frame["value"].ne_missing(before["value"])).arg_true():
                values = (each["value"][row] for each in (before, frame))
                both = " and ".join("its removal" if v is None else show_key(v) for v in values)
                raise InputError(
                    f"the key {show_key(frame['key'][row])} has two different values, {both}: "
                    "give each key one"
                )
            frame = frame.filter(~repeated)
        yield frame


def shards_for(size: int, rows: int, width: int = BUCKETS) -> int:
    """`size` is that of the keys and values."""
    size += _ROW_BYTES * rows
    shards = min(width, power_of_two((size + _INDEXING_BYTES * rows) / _SHARD_SIZE))
    return max(shards, 2) if size > 2 * SORT_RUN and width == BUCKETS else shards  # a second core


def spans_of(shards: int, whole: Span) -> list[Span]:
    """The range of buckets of each table."""
    width = whole.high - whole.low
    firsts = (
        bisect_left(range(width), shard, key=lambda at: shard_of(at * (_HASHES // width), shards))
        for shard in range(shards + 1)
    )
    return [Span(whole.low + low, whole.low + high) for low, high in pairwise(firsts)]


def _hashed(width: int, frames: Frames, context: TaskContext) -> Frames:
    for frame in frames:
        low = width if MODEL in frame else 0
        frame = frame.drop(MODEL, strict=False)
        check_limits(frame)
        size = bytes_in(frame, "key", "value")
        context.tally.stored.update({(low, "bytes"): size, (low, "rows"): len(frame)})
        hashes = hash_keys(frame["key"])
        buckets = low + hashes // (_HASHES // width)
        yield frame.with_columns(hashes, buckets.cast(pl.UInt16).alias(BUCKET))
