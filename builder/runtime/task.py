"""A task: one deterministic function over its share of the data. Every engine runs these."""

import io
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import polars as pl
from numpy.typing import NDArray

from ...store import NightkvError
from ...store.errors import is_out_of_room
from ...store.machine import available_cores
from ..errors import JobError
from ..rows.batches import Frames, batched, stacked
from ..rows.memory import SHUFFLE_BUFFER
from ..rows.tally import Tally
from ..rows.values import INFINITIES, as_json, count_infinities
from . import shuffle
from .broadcast import Broadcast, mapped_array
from .pickling import CodePickler
from .shuffle import BUCKET, Partition
from .sorting import Combine, in_groups
from .spill import Piece, PieceWriter, Span


@dataclass(frozen=True)
class Task:
    """What sets one task of a stage apart: a split of an input, say, or partitions of a shuffle."""

    source: Any = None
    partitions: list[Partition] = field(default_factory=list)
    branch: int = 0  # which of the datasets that `concat` joined it computes


@dataclass(frozen=True)
class TaskContext:
    """A running task's surroundings. What a failed attempt counted or returned is dropped."""

    source: Any  # after `replicate`, the task's number
    partitions: list[Partition]
    branch: int
    tally: Tally
    scratch: str  # a folder of its own, emptied afterwards
    memory: int  # its share of the budget

    @property
    def cores(self) -> int:
        return available_cores()

    def count(self, counter: str, amount: int = 1) -> None:
        self.tally.count(counter, amount)

    def as_json(self, column: pl.Series) -> pl.Series:
        """As the function of that name, and counts what JSON can't hold."""
        self.count(INFINITIES, count_infinities(column))
        return as_json(column)

    def skip(self, reason: str, rows: int = 1) -> None:
        self.tally.skip(reason, rows)

    def set_result(self, result: Any) -> None:
        """Send something small to the driver, where `Kept.results` has it."""
        self.tally.result = result

    def frames(self) -> Frames:
        """The kept rows that this task started from, once more."""
        return self.partitions[0].frames()

    def in_groups(
        self, frames: Iterable[pl.DataFrame], by: Sequence[str], combine: Combine | None = None
    ) -> Frames:
        """Frames that never part the rows of one key. What does not fit is spilled."""
        return in_groups(frames, by, self.scratch, combine)

    def new_array(self, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        """Zeros in a mapped scratch file, which count against no budget."""
        return np.asarray(mapped_array(f"{self.scratch}/{os.urandom(8).hex()}", shape, dtype))

    def share(self, array: NDArray[Any]) -> None:
        """Hand a finished array on to later stages, which `Kept.arrays` gives it to."""
        path = os.path.join(os.path.dirname(self.scratch), f"{os.urandom(8).hex()}.npy")
        whole = array.base
        file = (
            str(whole.filename)
            if isinstance(whole, np.memmap) and whole.shape == array.shape
            else ""
        )
        if os.path.dirname(file) == self.scratch:
            os.rename(file, path)  # it is from `new_array`, so nothing is copied
        else:
            np.save(path, array)
        self.tally.arrays.append(path)


class Packed(NamedTuple):
    """A stage's work on its way to the tasks."""

    pickle: bytes
    broadcasts: set[str]  # the names of those that it uses


@dataclass
class Output:
    file: str
    pieces: list[Piece]
    schema: pl.DataFrame
    tally: Tally
    hot_keys: Counter[Any]
    checksum: int = 0  # of the file, once the ledger has it or it travels


@dataclass(frozen=True)
class Work:
    """What all the tasks of a stage do."""

    produce: Callable[[TaskContext], Iterable[pl.DataFrame]]
    tally: Tally  # the job's own, so that its functions count into the running task
    by: tuple[str, ...]  # shuffle by these columns; BUCKET alone if `produce` fills that in itself
    fanout: int

    def pack(self) -> Packed:
        try:
            packed = io.BytesIO()
            pickler = _Pickler(packed)
            pickler.dump(self)
            return Packed(packed.getvalue(), pickler.broadcasts)
        except Exception as error:
            raise JobError(
                f"the job can't be sent to the workers: {error}. Open files and connections "
                "inside the function that uses them, and pass data on with a join"
            ) from error


class _Pickler(CodePickler):
    """Notes the broadcasts that the work uses."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.broadcasts: set[str] = set()

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Broadcast):
            self.broadcasts.add(value.name)
        return super().reducer_override(value)


def run_task(packed: bytes, task: Task, file: str, scratch: str, memory: int) -> Output:
    """Run a task on a fresh copy of its work, writing the output to `file`."""
    try:
        work: Work = cloudpickle.loads(packed)
        work.tally.clear()
        with _empty_folder(scratch) as folder, open(file, "wb") as output:
            context = TaskContext(
                task.source, task.partitions, task.branch, work.tally, folder, memory
            )
            return _write(work, work.produce(context), PieceWriter(output))
    except NightkvError, KeyboardInterrupt:
        raise
    except BaseException as error:  # a panic in Polars is no Exception
        if is_out_of_room(error):
            raise
        raise JobError.reporting(error, getattr(task.source, "place", "")) from error


@contextmanager
def _empty_folder(scratch: str) -> Iterator[str]:
    """A process keeps its folder while tasks leave it empty, as removing one can take 10 ms."""
    folder = os.path.join(scratch, f"of-{os.getpid()}")
    os.makedirs(folder, exist_ok=True)
    try:
        yield folder
    finally:
        with suppress(FileNotFoundError):
            if os.listdir(folder):
                shutil.rmtree(folder, ignore_errors=True)


def _write(work: Work, frames: Iterable[pl.DataFrame], writer: PieceWriter) -> Output:
    pieces: list[Piece] = []
    schema, hot_keys = pl.DataFrame(), Counter[Any]()
    for frame in batched(frames, SHUFFLE_BUFFER):
        if not frame.width:
            continue
        if work.by and work.by != (BUCKET,):
            if missing := set(work.by) - set(frame.columns):
                raise JobError(f"can't shuffle by {sorted(missing)}: rows have {frame.columns}")
            hot_keys += shuffle.hottest(frame, work.by)
            frame = frame.with_columns(shuffle.buckets_of(frame, work.by))
        schema = stacked([schema, frame.clear()])
        parts = shuffle.split(frame, work.fanout) if work.by else [(Span(), frame)]
        pieces += [writer.write(part, span) for span, part in parts if len(part)]
        del frame, parts
    return Output(writer.name, pieces, schema, work.tally, hot_keys)
