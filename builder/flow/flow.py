"""The driver's side of a job: it plans stages, hands them to the engine and keeps the accounts."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any, NoReturn, TypeVar

import numpy as np
import polars as pl

from ...store.contents import Timeline
from ..batches import Frames, size_of, sliced
from ..engines.engine import Engine
from ..errors import JobError
from ..inputs import reading
from ..inputs.columns import Column
from ..inputs.inputs import Inputs
from ..inputs.survey import Bundle
from ..job import Job
from ..ledger import Ledger
from ..memory import CHUNK
from ..progress import Progress
from ..tally import Tally
from .broadcast import RESIDENT_COPIES, Broadcast, mapped_array
from .dataset import Dataset, Plan
from .exchange import Exchange
from .pairs import Pairs, Records
from .shuffle import Partition, fanout_for
from .spill import Span
from .task import Context, Output, Task, Work

State = TypeVar("State")
DEFAULT_FANOUT = 256


class Flow:
    """What a job's `run` is given: the way to its inputs, and the home of its counters."""

    def __init__(
        self,
        engine: Engine,
        inputs: Inputs,
        tally: Tally,
        *,
        ledger: Ledger | None = None,
        progress: Progress | None = None,
        fanout: int = DEFAULT_FANOUT,
    ) -> None:
        self.engine = engine
        self.inputs = inputs
        self.fanout = fanout
        self.counters: Counter[str] = Counter()
        self.skipped_later: Counter[str] = Counter()
        self.rows_given = 0  # as a data frame, not read from a file
        self.report: dict[str, Any] = {}  # anything put here goes into the manifest
        self.without_effect: list[str] = []  # settings that matched nothing, for the report
        self.newest_event: str | None = None
        self.timeline: Timeline | None = None
        self.items: int | None = None  # that can be recommended
        self.stages: list[dict[str, Any]] = []
        self.on_stage: Callable[[str, Exchange], None] = lambda name, exchange: None
        self._tally = tally
        self._ledger = ledger
        self._progress = progress or Progress()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a function that runs in a task can't use the flow")

    def run(self, job: Job) -> "Dataset | Pairs":
        """The job's last rows. What it counted here, outside any task, counts too."""
        vars(self._tally).update(vars(Tally()))
        rows = job.run(self)
        self.counters.update(self._tally.counters)
        self.skipped_later.update(self._tally.skipped)
        return rows

    def read(self, name: str = "", columns: Sequence[Column] = ()) -> Dataset:
        """An input's rows as frames: all columns, or those asked for."""
        columns, forgotten = tuple(columns), self.inputs.forgotten
        return Dataset(
            self._reading(name, columns),
            lambda task: reading.frames(task.source, task.tally, columns, forgotten),
        )

    def records(self, name: str = "") -> Records:
        """An input's rows as dicts."""
        return Records(
            self._reading(name, None), lambda task: reading.records(task.source, task.tally)
        )

    def from_frame(self, frame: pl.DataFrame, rows_a_task: int | None = None) -> Dataset:
        parts = frame.iter_slices(rows_a_task) if rows_a_task else sliced(frame, CHUNK)
        tasks = [Task(part) for part in parts] or [Task(frame)]
        return Dataset(Plan(self, "map", tasks), lambda context: [context.source])

    def repeat(
        self,
        step: Callable[[State], State],
        state: State,
        until: Callable[[State, State], bool],
        limit: int = 100,
    ) -> State:
        """Apply `step` until `until(previous, next)` holds. Fail after `limit` rounds."""
        for rounds in range(1, limit + 1):
            previous, state = state, step(state)
            if until(previous, state):
                self.counters["rounds"] += rounds
                return state
        raise JobError(f"the job did not converge in {limit} rounds: raise repeat's limit")

    def each(
        self, name: str, function: Callable[[Context], Any], sources: Iterable[Any]
    ) -> list[Any]:
        """Run `function` in one task a source, and return the results, which must be small."""

        def produce(context: Context) -> list[pl.DataFrame]:
            context.tally.notes["result"] = function(context)
            return []

        tasks = [source if isinstance(source, Task) else Task(source) for source in sources]
        outputs = self._run(Plan(self, name, tasks), Work(produce, self._tally, (), 1))
        return [output.tally.notes["result"] for output in outputs]

    def broadcast(self, frame: pl.DataFrame) -> Broadcast:
        path = self.engine.new_file()
        frame.write_ipc_stream(path)
        return Broadcast(self.engine.share(path), RESIDENT_COPIES * size_of(frame))

    def new_array(self, shape: tuple[int, ...], dtype: Any) -> "np.memmap[Any, Any]":
        """Zeros in a mapped scratch file, to fill and then broadcast."""
        return mapped_array(self.engine.new_file(), shape, dtype)

    def broadcast_array(self, array: "np.memmap[Any, Any]") -> Broadcast:
        return Broadcast(self.engine.share(str(array.filename)))

    def check_fits(self, size: int, what: str) -> None:
        self.engine.check_fits(RESIDENT_COPIES * size, what)

    def fetch(self, exchange: Exchange) -> Frames:
        """As a generator it holds the exchange, whose files would otherwise be dropped."""
        yield from Partition(exchange.schema, self.engine.fetch(exchange.pieces), Span()).frames()

    def execute(self, dataset: Dataset, by: tuple[str, ...] = ()) -> Exchange:
        plan = dataset.plan
        outputs = self._run(
            plan, Work(dataset.produce, self._tally, by, fanout_for(plan.size, self.fanout))
        )
        exchange = Exchange(outputs)
        weakref.finalize(exchange, self.engine.release, exchange.pieces).atexit = False
        hot_keys = sum((output.hot_keys for output in outputs), Counter[Any]())
        self.stages.append(
            {"name": plan.name, "by": by, "rows": exchange.rows, "hot": hot_keys.most_common(1)}
        )
        self.on_stage(plan.name, exchange)
        return exchange

    def _reading(self, name: str, columns: Sequence[Column] | None) -> Plan:
        def each(name: str, function: Callable[[Any], Any], sources: list[Any]) -> list[Any]:
            return self.each(name, lambda task: function(task.source), sources)

        splits = self.inputs.splits(name, columns, each)
        return Plan(self, f"read {name}".strip(), [Task(split) for split in splits])

    def _run(self, plan: Plan, work: Work) -> list[Output]:
        sources = [task.source for task in plan.tasks]
        with self.inputs.naming_options(sources[0].input) if plan.reads_input else nullcontext():
            outputs, reused = self._outputs(plan, work)
            tallies = [output.tally for output in outputs]
            if plan.reads_input:
                self.skipped_later.update(self.inputs.account(sources, tallies, reused))
        for tally in tallies:
            self.counters.update(tally.counters)
            for on, counts in tally.joins.items():
                known = self.report.setdefault("joins", {}).get(on, (0, 0))
                self.report["joins"][on] = [a + b for a, b in zip(known, counts, strict=True)]
            if not plan.reads_input:
                self.rows_given += tally.rows
                self.skipped_later.update(tally.skipped)
        return outputs

    def _outputs(self, plan: Plan, work: Work) -> tuple[list[Output], list[int]]:
        """Each task's, and which of them the ledger had."""
        ledger, keys, packed = self._ledger, None, work.pack()
        first: Any = plan.tasks[0].source if plan.tasks else None
        if ledger and (
            isinstance(first, Bundle) or (plan.reads_input and self.inputs.may_be_kept(first))
        ):
            keys = ledger.keys(work, [task.source.identity for task in plan.tasks])
        outputs = ledger.recall(keys, self.engine.new_file) if ledger and keys else {}
        reused, todo = list(outputs), [n for n in range(len(plan.tasks)) if n not in outputs]
        self._progress.begin(plan.name, len(todo))
        for done, output in self.engine.run(packed, [plan.tasks[n] for n in todo], plan.resident):
            outputs[todo[done]] = output
            if ledger and keys:
                ledger.remember(keys[todo[done]], output)
            self._progress.advance()
        self._progress.end()
        return [outputs[number] for number in range(len(plan.tasks))], reused
