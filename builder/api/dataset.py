"""Datasets: rows spread over tasks, as Polars frames. Nothing runs until a shuffle needs it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from operator import methodcaller
from typing import Any

import polars as pl

from ..errors import JobError
from ..inputs.formats.reader import records_of
from ..rows.batches import Frames, batched, stacked
from ..rows.memory import CHUNK
from ..runtime.broadcast import RESIDENT_COPIES, Broadcast
from ..runtime.exchange import Exchange
from ..runtime.runner import Plan, Produce, Runner
from ..runtime.shuffle import BUCKET, Partition, spans_for
from ..runtime.sorting import Combine, in_order
from ..runtime.spill import BUCKETS, Span
from ..runtime.task import Task, TaskContext
from . import joins
lazy from .pairs import Pair, Pairs, Records

type Columns = str | Sequence[str]
type Function = Callable[[pl.DataFrame], pl.DataFrame]


class Dataset:
    """Lazy: each use computes it anew, unless it comes from `keep` or `partition`."""

    def __init__(self, plan: Plan, produce: Produce) -> None:
        self.plan = plan
        self.produce = produce

    def map(self, function: Function) -> Dataset:
        """Apply `function` to each frame. It must treat rows one by one: frames end anywhere."""
        return self.transform(lambda frames, _: (_frame(function(frame)) for frame in frames))

    def transform(
        self, function: Callable[[Frames, TaskContext], Iterable[pl.DataFrame]]
    ) -> Dataset:
        """Apply `function` to each task's whole stream of frames."""
        produce = self.produce
        return Dataset(self.plan, lambda context: function(iter(produce(context)), context))

    def map_records(self, function: Callable[[dict[str, Any]], Iterable[Pair]]) -> Pairs:
        """Go on a record at a time: `function` takes a row as a dict, and yields pairs."""
        produce = self.produce

        def records(context: TaskContext) -> Iterable[Pair]:
            for frame in produce(context):
                yield from records_of(frame, pl.repeat(None, len(frame), eager=True))

        return Records(self.plan, records).map(function)

    def named(self, name: str) -> Dataset:
        """Name the stage, for progress and the report."""
        return Dataset(replace(self.plan, name=name), self.produce)

    def partition(self, by: Columns) -> Partitioned:
        """Run the stage, and shuffle its rows so that equal keys meet."""
        runner = self.plan.runner
        return Partitioned(runner, runner.execute(self.plan, self.produce, _names(by)), _names(by))

    def reduce(self, by: Columns, function: Function, combine: Combine | None = None) -> Dataset:
        """Apply `function` to frames of whole keys, each key's rows in their original order.

        `combine` shrinks some of a key's rows to fewer of the same columns. It may run any number
        of times, before and after the shuffle.
        """
        source = self.map(combine) if combine and not isinstance(self, Partitioned) else self
        return (
            source.partition(by)
            .transform(lambda frames, context: context.in_groups(frames, _names(by), combine))
            .map(function)
        )

    def stream(
        self, by: Columns, function: Callable[[Frames], Iterable[pl.DataFrame]], order: Columns = ()
    ) -> Dataset:
        """Give `function` frames sorted by `by`, then `order`. A key may span several frames."""
        columns = _names(by) + _names(order)
        return self.partition(by).transform(
            lambda frames, context: map(
                _frame, function(in_order(frames, columns, context.scratch))
            )
        )

    def join(
        self,
        other: Dataset,
        on: Columns,
        how: joins.How = "inner",
        strategy: joins.Strategy = "merge",
    ) -> Dataset:
        """Join on equal keys. A side that is partitioned by `on` is not shuffled again."""
        keys, runner = _names(on), self.plan.runner
        if how not in joins.HOWS or strategy not in joins.STRATEGIES:
            raise JobError(f"a join's how is one of {joins.HOWS}, its strategy {joins.STRATEGIES}")
        if strategy == "broadcast":
            return self._broadcast_join(other, keys, how)
        both = self.partition(keys), other.partition(keys)
        if casts := joins.in_common_types(both[0].exchange.schema, both[1].exchange.schema, keys):
            cast = methodcaller("with_columns", **casts)
            both = both[0].map(cast).partition(keys), both[1].map(cast).partition(keys)
        sides = both[0].exchange, both[1].exchange
        spans = spans_for(sum(side.size for side in sides), runner.fanout, Span())
        pairs = zip(*(side.by_span(spans) for side in sides), strict=True)
        plan = Plan(runner, f"{strategy} join", [Task(None, list(pair)) for pair in pairs], sides)
        join = joins.merge_join if strategy == "merge" else joins.hash_join

        def joined(task: TaskContext) -> Frames:
            def side(own: Partition, other: Partition) -> joins.Side:
                align = joins.aligner(own.schema, other.schema, keys, is_right=own is right)
                return lambda: map(align, own.frames() if own.schema.width else [own.schema])

            left, right = task.partitions
            counts = task.tally.joins.setdefault(", ".join(keys), [0, 0])
            if left.schema.width or right.schema.width:
                yield from join(
                    side(left, right), side(right, left), keys, how, task.scratch, counts
                )

        return Dataset(plan, joined)

    def concat(self, other: Dataset) -> Dataset:
        """This dataset's rows, then the other's."""
        # The rows of an input are accounted for stage by stage, so reading stays one of its own.
        first, second = (side.keep() if side.plan.reads_input else side for side in (self, other))
        tasks = [
            replace(task, branch=2 * task.branch + number)
            for number, side in enumerate((first, second))
            for task in side.plan.tasks
        ]
        reads = first.plan.reads + second.plan.reads
        resident = max(first.plan.resident, second.plan.resident)
        produce = first.produce, second.produce
        return Dataset(
            Plan(self.plan.runner, first.plan.name, tasks, reads, resident),
            lambda task: produce[task.branch % 2](replace(task, branch=task.branch // 2)),
        )

    def holding(self, size: int, what: str) -> Dataset:
        """Declare that each task holds `size` more bytes, so that fewer run at once."""
        resident = self.plan.resident + size
        self.plan.runner.engine.check_fits(resident, what)
        return Dataset(replace(self.plan, resident=resident), self.produce)

    def keep(self) -> Kept:
        """Run the stage, and keep its rows for several uses."""
        return Kept(self.plan.runner, self.plan.runner.execute(self.plan, self.produce))

    def collect(self) -> pl.DataFrame:
        """Run the stage, and bring all its rows here. They must fit in memory."""
        return self.keep().collect()

    def _broadcast_join(self, other: Dataset, keys: tuple[str, ...], how: joins.How) -> Dataset:
        if how == "full":
            raise JobError("a full join can't be broadcast: use the strategy merge")
        small = self.plan.runner.broadcast(other.keep().collect("the broadcast side of a join"))

        def join(frames: Frames, task: TaskContext) -> Frames:
            right, counts = small.frame(), task.tally.joins.setdefault(", ".join(keys), [0, 0])
            for left in frames:
                rows, table = (
                    joins.aligner(left, right, keys, is_right=False)(left),
                    joins.aligner(right, left, keys, is_right=True)(right),
                )
                yield from joins.probe(rows, [table], table.clear(), keys, how, counts)

        return self.holding(small.resident, "the broadcast side of a join").transform(join)


class Kept(Dataset):
    """A finished stage's rows."""

    def __init__(self, runner: Runner, exchange: Exchange) -> None:
        self.exchange = exchange
        super().__init__(
            Plan(runner, "reduce", self._tasks(runner), (exchange,)), _rows_of_partition
        )

    def _tasks(self, runner: Runner) -> list[Task]:
        return [Task(None, [partition]) for partition in self.exchange.by_task()]

    @property
    def rows(self) -> int:
        return self.exchange.rows

    @property
    def size(self) -> int:
        return self.exchange.size

    @property
    def columns(self) -> list[str]:
        return self.exchange.schema.drop(BUCKET, strict=False).columns

    def keep(self) -> Kept:
        return self

    def select(self, *columns: str, tasks: int) -> Dataset:
        """Some columns, in at most `tasks` tasks and no set order: for a quick pass over all."""
        pieces, schema = self.exchange.pieces, self.exchange.schema.select(columns)
        shares = (pieces[n::tasks] for n in range(max(1, min(tasks, len(pieces)))))
        each = [Task(None, [Partition(schema, share, Span(), list(columns))]) for share in shares]
        return Dataset(replace(self.plan, tasks=each), self.produce)

    def replicate(self, tasks: int) -> Dataset:
        """Stream all the rows to each of `tasks` tasks, whose `context.source` is their number."""
        each = [Task(number, [self.exchange.whole()]) for number in range(tasks)]
        return Dataset(replace(self.plan, tasks=each), self.produce)

    def frames(self) -> Frames:
        """The rows, streamed to this process."""
        return self.plan.runner.fetch(self.exchange)

    def collect(self, what: str = "collecting a dataset") -> pl.DataFrame:
        self.plan.runner.engine.check_fits(RESIDENT_COPIES * self.exchange.size, what)
        return stacked(self.frames())

    def arrays(self) -> list[list[Broadcast]]:
        """For each of the stage's tasks, what it gave to `share`."""
        engine, outputs = self.plan.runner.engine, self.exchange.outputs
        paths = (engine.fetch_files(output.tally.arrays) for output in outputs)
        return [[Broadcast(path, engine.share(path)) for path in own] for own in paths]

    def results(self) -> list[Any]:
        """What the stage's tasks gave to `set_result`."""
        return self.exchange.results


class Partitioned(Kept):
    """A finished stage's rows, shuffled by the columns `by`."""

    def __init__(
        self, runner: Runner, exchange: Exchange, by: tuple[str, ...], span: Span | None = None
    ) -> None:
        self.by, self.span = by, span or Span()
        super().__init__(runner, exchange)

    def _tasks(self, runner: Runner) -> list[Task]:
        size = self.exchange.size * (self.span.high - self.span.low) // BUCKETS
        partitions = self.exchange.by_span(spans_for(size, runner.fanout, self.span))
        return [Task(None, [partition]) for partition in partitions]

    def partition(self, by: Columns) -> Partitioned:
        return self if _names(by) == self.by else super().partition(by)

    def concat(self, other: Dataset) -> Dataset:
        if not isinstance(other, Partitioned) or other.by != self.by:
            return super().concat(other)
        both = Exchange(
            self.exchange.outputs + other.exchange.outputs, (self.exchange, other.exchange)
        )
        return Partitioned(self.plan.runner, both, self.by)

    def sample(self, share: float) -> Dataset:
        """All the rows of about this share of the keys. Only those are read."""
        span = Span(0, min(BUCKETS, max(1, round(share * BUCKETS))))
        sampled = Partitioned(self.plan.runner, self.exchange, self.by, span)
        return Dataset(sampled.plan, sampled.produce)


def _rows_of_partition(context: TaskContext) -> Frames:
    return batched(context.partitions[0].frames(), CHUNK)


def _names(columns: Columns) -> tuple[str, ...]:
    return (columns,) if isinstance(columns, str) else tuple(columns)


def _frame(result: object) -> pl.DataFrame:
    if not isinstance(result, pl.DataFrame):
        raise JobError(f"a columnar function must give a DataFrame, not {type(result).__name__}")
    return result
