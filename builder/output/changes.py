"""The last stage of a build `--onto` a version: each table is merged with its own changes."""

from collections.abc import Sequence

from ...store.deriving import changed
from ...store.manifest import TableInfo
from ...store.releases.change_sets import Base
from ...store.releases.comparison import other_fields
from ...store.storage import Storage
from ...store.table.columns import batches_of
from ...store.table.writer import write_table
from ..api.dataset import Dataset
from ..errors import InputError
from ..rows.batches import Frames, size_of
from ..runtime.runner import Plan
from ..runtime.spill import Span
from ..runtime.task import Task, TaskContext
from .parts import Counts, PartCounter, parts_of
from .tables import Written, ordered, shards_for, shuffled, spans_of, tasks_over, write_tables


def write_changed_tables(
    changes: list[Dataset],
    base: Base,
    folder: Storage,
    prefixes: Sequence[str] | None,
    compress: bool,
) -> tuple[Written, list[str]]:
    """The tables that a whole build would give, and any fields in which the changes differ."""
    runner, old = changes[0].plan.runner, base.manifest
    exchange, value_type = shuffled(changes)
    if value_type not in (None, old.value_type) and old.keys:
        raise InputError(
            f"the changes are {value_type}, and the values of {old.version} are {old.value_type}: "
            "give the same --value and --value-type as then"
        )
    kind, source, olds = value_type or old.value_type, base.folder, old.tables
    names = None if prefixes is None else sorted({*prefixes, *old.parts} - {""})

    def write(context: TaskContext) -> tuple[TableInfo, Counts, Counts, int]:
        whole, new = (PartCounter(names, kind, len(olds)) for _ in range(2))
        sizes: list[int] = []

        def news() -> Frames:
            for frame in filter(len, ordered(context)):
                next(new.counting([frame.drop_nulls("value")]))
                yield frame

        def rows() -> Frames:
            for frame in changed(batches_of(source, olds[context.source]), news()):
                sizes.append(size_of(frame) + 2 * len(frame))  # as in a shuffle, with buckets
                yield frame

        table = write_table(folder, context.source, whole.counting(rows()), compress=compress)
        return table, whole.result(), new.result(), sum(sizes)

    tasks = tasks_over(exchange, spans_of(len(olds), Span()))
    done = runner.each("write tables", write, tasks)
    tables, counts, new_counts, sizes = map(list, zip(*done, strict=True))
    written = Written(tables, [], kind, parts_of(counts), exchange.results)
    if shards_for(sum(sizes), sum(table.keys for table in tables)) != len(tables):
        plan = Plan(runner, "read tables", list(map(Task, tables)))
        pairs = Dataset(plan, lambda context: batches_of(folder, context.source))
        anew = write_tables(
            [pairs], folder, names, compress=compress, has_model=False, value_type=kind
        )
        written = written._replace(tables=anew.tables, parts=anew.parts)
    return written, list(other_fields(parts_of(new_counts), old.parts))
