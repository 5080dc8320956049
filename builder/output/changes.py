"""The last stage of a build `--onto` a version: each table is merged with its own changes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from ...store.gates.change_sets import Base
from ...store.storage import Storage
from ...store.table.columns import batches_of
from ...store.table.editing import changed
from ...store.table.writer import write_table
from ...store.version.contents import Changes
from ...store.version.manifest import TableInfo
from ..api.dataset import Dataset
from ..errors import InputError
from ..rows.batches import Frames, bytes_in
from ..runtime.runner import Plan
from ..runtime.spill import Span
from ..runtime.task import Task, TaskContext
from .parts import Counts, PartCounter, parts_of
from .tables import Written, ordered, shards_for, shuffled, spans_of, tasks_over, write_tables
from .unchanged import with_old_values

_BLANK = r'^\{(?:"[^"]*":(?:null|""),?){2,}\}$'


def write_changed_tables(
    changes: list[Dataset],
    base: Base,
    folder: Storage,
    prefixes: Sequence[str] | None,
    compress: bool,
) -> tuple[Written, Changes]:
    """The tables that a whole build would give, and what the changes were like."""
    runner, old = changes[0].plan.runner, base.manifest
    exchange, value_type = shuffled(changes)
    if value_type not in (None, old.value_type) and old.keys:
        raise InputError(
            f"the changes are {value_type}, and the values of {old.version} are {old.value_type}: "
            "give the same --value and --value-type as then"
        )
    kind, source, olds = value_type or old.value_type, base.folder, old.tables
    names = None if prefixes is None else sorted({*prefixes, *old.parts} - {""})

    def write(context: TaskContext) -> tuple[TableInfo, Counts, Counts, Counts, Counter[str]]:
        whole, new, new_keys = (PartCounter(names, kind, len(olds)) for _ in range(3))
        counts, largest = Counter[str](), olds[context.source].largest_value

        def revised(news: pl.DataFrame, old_values: pl.Series) -> pl.DataFrame:
            news = news.with_columns(with_old_values(news["value"], old_values, kind, counts))
            is_known, is_given = old_values.is_not_null(), news["value"].is_not_null()
            given = news.filter(is_given)
            new.add(given)
            new_keys.add(news.filter(~is_known).with_columns(value=pl.lit(b"0")))
            counts["replaced"] += int((is_known & is_given).sum())
            counts["removed"] += int((is_known & ~is_given).sum())
            counts.update(given=len(given), removals=len(news) - len(given))
            counts["of another size"] += int((given["value"].bin.size() != largest).sum())
            if kind == "json":
                counts["blank"] += int(given["value"].cast(pl.String).str.contains(_BLANK).sum())
            return news

        def measured(frames: Iterable[pl.DataFrame], name: str, *columns: str) -> Frames:
            for frame in frames:
                counts[name] += bytes_in(frame, *columns)
                yield frame

        before = measured(batches_of(source, olds[context.source]), "old values", "value")
        merged = changed(before, filter(len, ordered(context)), revised)
        after = measured(merged, "new pairs", "key", "value")
        table = write_table(folder, context.source, whole.counting(after), kind, compress=compress)
        return table, whole.result(), new.result(), new_keys.result(), counts

    done = runner.each("write tables", write, tasks_over(exchange, spans_of(len(olds), Span())))
    tables, whole_parts, new_parts, new_key_parts, each_counts = map(list, zip(*done, strict=True))
    counts: Any = sum(each_counts, Counter())
    written = Written(tables, [], kind, parts_of(whole_parts), exchange.results)
    if shards_for(counts["new pairs"], sum(table.keys for table in tables)) != len(tables):
        plan = Plan(runner, "read tables", list(map(Task, tables)))
        pairs = Dataset(plan, lambda context: batches_of(folder, context.source))
        anew = write_tables(
            [pairs], folder, names, compress=compress, has_model=False, value_type=kind
        )
        written = written._replace(tables=anew.tables, parts=anew.parts)
    has_one_size = counts["old values"] == old.keys * max(table.largest_value for table in olds)
    return written, Changes(
        parts_of(new_parts),
        added=counts["given"] - counts["replaced"],
        replaced=counts["replaced"],
        removed=counts["removed"],
        absent=counts["removals"] - counts["removed"],
        blank=counts["blank"],
        misshapen=counts["of another size"] if kind == "bytes" and has_one_size else 0,
        kept=counts["kept"],
        unknown=counts["unknown"],
        new_keys={name: part.form for name, part in parts_of(new_key_parts).items() if part.form},
    )
