"""What a job's `run` is given."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import polars as pl

from ...store import Manifest
from ...store.erasure.forgotten import Forgotten
from ..errors import JobError
from ..inputs import reading
from ..inputs.columns import Column
from ..inputs.inputs import Inputs
from ..options import BuildOptions, InputOptions
from ..rows.batches import sliced
from ..rows.memory import CHUNK
from ..runtime.broadcast import Broadcast, mapped_array
from ..runtime.engine import Engine
from ..runtime.ledger import Ledger
from ..runtime.progress import Progress
from ..runtime.runner import Plan, Runner
from ..runtime.shuffle import power_of_two
from ..runtime.task import Task
from .dataset import Dataset
from .description import Description
from .job import Job
from .pairs import Pairs, Records


class Flow(Description):
    """The way to a job's inputs, and the place for what it has to say of its result."""

    def __init__(self, runner: Runner) -> None:
        super().__init__()
        self.runner = runner
        self.workers = runner.engine.slots  # how many tasks can run at once
        self.reading = runner.inputs.options
        self.inputs = runner.inputs.names  # that of the main input is empty
        self.forgotten = runner.inputs.forgotten  # the IDs that `nightkv forget` was given
        self.is_change_set = False  # if so, a frame with only `key` removes those keys
        self.counters: Counter[str] = runner.accounts.counters
        self.previous: Manifest | None = None  # the live version, or the one that is built again

    def __reduce__(self) -> NoReturn:
        raise TypeError("a function that runs in a task can't use the flow")

    def read(
        self, name: str = "", columns: Sequence[Column] = (), options: InputOptions | None = None
    ) -> Dataset:
        """An input's rows as frames: all columns, or those asked for."""
        columns, forgotten = tuple(columns), self.runner.inputs.forgotten
        if options:
            self.runner.inputs.read_with(name, options)
        return Dataset(
            self._reading(name, columns),
            lambda task: reading.frames(task.source, task.tally, columns, forgotten),
        )

    def records(self, name: str = "") -> Records:
        """An input's rows as dicts."""
        return Records(
            self._reading(name, None), lambda task: reading.records(task.source, task.tally)
        )

    def has(self, name: str, role: str | None = None) -> bool:
        """Whether an input was given; or whether its last `read` found a column for a role."""
        return name in self.runner.inputs and (not role or self.runner.inputs.has(name, role))

    def from_frame(self, frame: pl.DataFrame, rows_a_task: int | None = None) -> Dataset:
        parts = frame.iter_slices(rows_a_task) if rows_a_task else sliced(frame, CHUNK)
        tasks = [Task(part) for part in parts] or [Task(frame)]
        return Dataset(Plan(self.runner, "map", tasks), lambda context: [context.source])

    def repeat[State](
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

    def broadcast(self, data: pl.DataFrame | np.memmap[Any, Any]) -> Broadcast:
        """Make a frame, or an array from `new_array`, readable by every task."""
        if isinstance(data, pl.DataFrame):
            return self.runner.broadcast(data)
        return Broadcast(str(data.filename), self.runner.engine.share(str(data.filename)))

    def new_array(self, shape: tuple[int, ...], dtype: Any) -> np.memmap[Any, Any]:
        """Zeros in a mapped scratch file, to fill and then broadcast."""
        return mapped_array(self.runner.engine.new_file(), shape, dtype)

    def will_hold(self, size: int) -> None:
        """Say what tasks will hold in the end, so that a refusal asks for enough memory at once."""
        self.runner.engine.most_held = size

    def hint(self, text: str) -> None:
        """Add a note that the build shows, and does not store. So it may quote a row."""
        self.runner.inputs.hints.append(text)

    def note_known(self, name: str, known: pl.Series) -> None:
        """Record, for the gates, how much of an input's sampled column is among these values."""
        self.runner.inputs.note_known(name, known)

    def _reading(self, name: str, columns: Sequence[Column] | None) -> Plan:
        splits = self.runner.inputs.splits(name, columns, self.runner.each_source)
        return Plan(self.runner, f"read {name}".strip(), list(map(Task, splits)))


def new_flow(
    job: Job,
    engine: Engine,
    sources: Mapping[str, Sequence[str]],
    options: BuildOptions,
    progress: Progress | None = None,
    *,
    ledger: Ledger | None = None,
    forgotten: Forgotten | None = None,
    sample: int | None = None,
) -> Flow:
    inputs = Inputs(sources, options.reading, engine.new_file, engine.find_files, sample, forgotten)
    fanout = power_of_two(options.partitions)
    return Flow(Runner(engine, inputs, job._tally, ledger, progress or Progress(), fanout))


def run_job(job: Job, flow: Flow) -> list[Dataset | Pairs]:
    """The job's last rows. What it counted on the driver, outside any task, counts too."""
    flow.runner.tally.clear()
    rows = job.run(flow)
    flow.runner.accounts.add(flow.runner.tally)
    return list(rows) if isinstance(rows, list) and rows else [rows]  # type: ignore[list-item]
