"""Runs a job's stages: from the ledger where it can, and otherwise on the engine."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import polars as pl

from ..inputs.inputs import Inputs
from ..inputs.survey import Bundle, Split
from ..rows.batches import Frames, size_of
from ..rows.tally import Tally
from .accounts import HotKey, JobAccounts
from .broadcast import RESIDENT_COPIES, Broadcast
from .engine import Engine
from .exchange import Exchange
from .ledger import Ledger
from .progress import Progress
from .shuffle import Partition, fanout_for
from .spill import Span
from .task import Output, Task, TaskContext, Work

type Produce = Callable[[TaskContext], Iterable[pl.DataFrame]]


@dataclass(frozen=True)
class Plan:
    """The tasks of a stage that has not run yet."""

    runner: Runner
    name: str
    tasks: list[Task]
    reads: tuple[Exchange, ...] = ()  # held, so that their data stays
    resident: int = 0  # bytes that each task holds besides its batches
    usual_fanout: int = 32  # how finely its output is cut, unless that is large

    @property
    def size(self) -> int:
        """Roughly how many bytes the stage takes in."""
        if self.reads_input:
            return sum(task.source.size for task in self.tasks)
        return sum(exchange.size for exchange in self.reads)

    @property
    def reads_input(self) -> bool:
        return bool(self.tasks) and isinstance(self.tasks[0].source, Split)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a function that runs in a task can't use a dataset")


@dataclass
class Runner:
    engine: Engine
    inputs: Inputs
    tally: Tally  # the job's own
    ledger: Ledger | None
    progress: Progress
    fanout: int
    accounts: JobAccounts = field(default_factory=JobAccounts)
    on_stage: Callable[[str, Exchange], None] = lambda name, exchange: None

    def execute(self, plan: Plan, produce: Produce, by: tuple[str, ...] = ()) -> Exchange:
        fanout = fanout_for(plan.size, plan.usual_fanout, self.fanout)
        outputs = self._run(plan, Work(produce, self.tally, by, fanout))
        exchange = Exchange(outputs)
        weakref.finalize(exchange, self.engine.release, exchange.pieces).atexit = False
        for key, rows in sum((each.hot_keys for each in outputs), Counter[Any]()).most_common(1):
            share = round(min(1, rows / exchange.rows), 3)
            self.accounts.hot_keys.append(HotKey(plan.name, by, key, rows, share))
        self.on_stage(plan.name, exchange)
        return exchange

    def each(
        self, name: str, function: Callable[[TaskContext], Any], tasks: list[Task]
    ) -> list[Any]:
        """Each task's result, which must be small."""

        def produce(context: TaskContext) -> list[pl.DataFrame]:
            context.set_result(function(context))
            return []

        outputs = self._run(Plan(self, name, tasks), Work(produce, self.tally, (), 1))
        return [output.tally.result for output in outputs]

    def each_source(
        self, name: str, function: Callable[[Any], Any], sources: list[Any]
    ) -> list[Any]:
        return self.each(name, lambda task: function(task.source), list(map(Task, sources)))

    def broadcast(self, frame: pl.DataFrame) -> Broadcast:
        path = self.engine.new_file()
        frame.write_ipc_stream(path)
        return Broadcast(path, self.engine.share(path), RESIDENT_COPIES * size_of(frame))

    def fetch(self, exchange: Exchange) -> Frames:
        """As a generator it holds the exchange, whose files would otherwise be dropped."""
        yield from Partition(exchange.schema, self.engine.fetch(exchange.pieces), Span()).frames()

    def _run(self, plan: Plan, work: Work) -> list[Output]:
        outputs, reused = self._outputs(plan, work)
        tallies = [output.tally for output in outputs]
        if plan.reads_input:
            sources = [task.source for task in plan.tasks]
            self.accounts.skipped_later.update(self.inputs.account(sources, tallies, reused))
        for tally in tallies:
            self.accounts.add(tally, reads_input=plan.reads_input)
        return outputs

    def _outputs(self, plan: Plan, work: Work) -> tuple[list[Output], list[int]]:
        """Each task's, and which of them the ledger had."""
        ledger, keys, packed = self.ledger, None, work.pack()
        first: Any = plan.tasks[0].source if plan.tasks else None
        if ledger and (
            isinstance(first, Bundle) or (plan.reads_input and self.inputs.may_be_kept(first))
        ):
            keys = ledger.keys(work, [task.source.identity for task in plan.tasks])
        outputs = ledger.recall(keys, self.engine.new_file) if ledger and keys else {}
        reused, todo = list(outputs), [n for n in range(len(plan.tasks)) if n not in outputs]
        self.progress.begin(plan.name, len(todo))
        for done, output in self.engine.run(packed, [plan.tasks[n] for n in todo], plan.resident):
            number = todo[done]
            outputs[number] = output
            if ledger and keys and not output.tally.arrays:
                ledger.remember(keys[number], plan.tasks[number].source.files, output)
            self.progress.advance()
        self.progress.end()
        return [outputs[number] for number in range(len(plan.tasks))], reused
