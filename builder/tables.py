"""Every build's last stage: shuffle by the store's own hash, sort, and write one table a shard."""

from collections.abc import Iterable, Sequence

import polars as pl

from ..store.contents import Part
from ..store.limits import show_key
from ..store.manifest import TableInfo, ValueType
from ..store.storage import Storage
from ..store.table.writer import check_limits, hash_keys, write_table
from .batches import Frames, detached
from .errors import InputError
from .flow.dataset import Dataset
from .flow.shuffle import BUCKET, equal_spans, power_of_two
from .flow.sorting import in_order
from .flow.spill import BUCKETS, Span
from .flow.task import Context, Task
from .memory import MIB, SORT_RUN
from .parts import PartCounter, Shape, parts_of
from .storable import VALUE_TYPES

# Few shards make scans quick. One of this size still sorts in memory under the default budget.
_SHARD_SIZE = 448 * MIB
_INDEXING_BYTES = 80  # what the writer holds for each key until it has built the hash index


def write_tables(
    rows: Dataset, folder: Storage, prefixes: Sequence[str] | None, *, compress: bool
) -> tuple[list[TableInfo], ValueType | None, dict[str, Part]]:
    flow = rows.plan.flow
    exchange = flow.execute(rows.map(_hashed), (BUCKET,))
    notes = (output.tally.notes.get(VALUE_TYPES, ()) for output in exchange.outputs)
    value_types = set().union(*notes)
    if len(value_types) > 1:
        mixed = " and ".join(sorted(value_types))
        raise InputError(f"the values mix {mixed}: choose one with --value-type")

    value_type = next(iter(value_types), None)

    def write(context: Context) -> tuple[TableInfo, dict[str, tuple[int, Shape]]]:
        run_size = max(SORT_RUN, context.memory - 416 * MIB)
        ordered = in_order(context.partitions[0].frames(), ["key"], context.scratch, run_size)
        parts = PartCounter(prefixes, value_type or "json", shards)
        frames = parts.counting(distinct(ordered))
        return write_table(folder, context.source, frames, compress=compress), parts.result()

    shards = min(
        BUCKETS, power_of_two((exchange.size + _INDEXING_BYTES * exchange.rows) / _SHARD_SIZE)
    )
    shards = max(shards, 2) if exchange.size > 2 * SORT_RUN else shards  # for a second core
    partitions = exchange.by_span(equal_spans(shards, Span()))
    tasks = [Task(shard, [partition]) for shard, partition in enumerate(partitions)]
    tables, counts = zip(*flow.each("write tables", write, tasks), strict=True)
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


def _hashed(frame: pl.DataFrame) -> pl.DataFrame:
    check_limits(frame)
    hashes = hash_keys(frame["key"])
    return frame.with_columns(hashes, (hashes // (1 << 48)).cast(pl.UInt16).alias(BUCKET))
