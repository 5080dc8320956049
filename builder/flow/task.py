"""A task: one deterministic function over its share of the data. Every engine runs these."""

import io
import marshal
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import cloudpickle
import polars as pl

from ...store import NightkvError
from ...store.errors import is_out_of_room
from ..batches import batched, stacked
from ..errors import JobError
from ..memory import SHUFFLE_BUFFER
from ..tally import Tally
from . import shuffle
from .shuffle import BUCKET, Partition
from .spill import Piece, PieceWriter, Span


@dataclass(frozen=True)
class Task:
    """What sets one task of a stage apart: a split of an input, say, or partitions of a shuffle."""

    source: Any = None
    partitions: list[Partition] = field(default_factory=list)
    branch: int = 0  # which of the datasets that `concat` joined it computes


@dataclass(frozen=True)
class Context:
    """A running task's surroundings."""

    source: Any
    partitions: list[Partition]
    branch: int
    tally: Tally
    scratch: str  # a folder of its own, deleted afterwards
    memory: int  # its share of the budget


@dataclass
class Output:
    file: str
    pieces: list[Piece]
    schema: pl.DataFrame
    checksum: int
    tally: Tally
    hot_keys: Counter[Any]


@dataclass(frozen=True)
class Work:
    """What all the tasks of a stage do."""

    produce: Callable[[Context], Iterable[pl.DataFrame]]
    tally: Tally  # the job's own, so that its functions count into the running task
    by: tuple[str, ...]  # shuffle by these columns; BUCKET alone if `produce` fills that in itself
    fanout: int

    def pack(self) -> bytes:
        try:
            _Pickler(packed := io.BytesIO()).dump(self)
            return packed.getvalue()
        except Exception as error:
            raise JobError(
                f"the job can't be sent to the workers: {error}. Open files and connections "
                "inside the function that uses them, and pass data on with a join"
            ) from error


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle drops the names of source files, which a user's traceback needs."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def run_task(packed: bytes, task: Task, file: str, scratch: str, memory: int) -> Output:
    """Run a task on a fresh copy of its work, writing the output to `file`."""
    try:
        work: Work = cloudpickle.loads(packed)
        vars(work.tally).update(vars(Tally()))
        with (
            tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder,
            open(file, "wb") as output,
        ):
            context = Context(task.source, task.partitions, task.branch, work.tally, folder, memory)
            return _write(work, work.produce(context), PieceWriter(output))
    except (NightkvError, KeyboardInterrupt):
        raise
    except BaseException as error:  # a panic in Polars is no Exception
        if is_out_of_room(error):
            raise
        raise JobError.reporting(error, getattr(task.source, "place", "")) from error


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
    return Output(writer.name, pieces, schema, writer.checksum.intdigest(), work.tally, hot_keys)
