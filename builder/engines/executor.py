"""The Spark engine's side on the executors."""

import fcntl
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import polars as pl
import pyarrow
lazy from pyspark import SparkFiles, TaskContext

from ...store import NightkvError
from ..inputs.file import BROUGHT
from ..rows.memory import CHUNK, TASK
from ..runtime.spill import Piece, Span, checksum_of
from ..runtime.task import Task, run_task
from .routing import FILES, Parcel, Stored


class Report(NamedTuple):
    """The one element of a task's that goes to the driver."""

    task: int
    partition: int
    outcome: Any  # its output or its error


@dataclass(frozen=True)
class Stage:
    name: str
    work: bytes
    shared: dict[str, Any]  # the parts of each broadcast file
    tasks: Any  # as a broadcast

    def on_parcels(self, numbers: Iterable[int], parcels: Iterable[Parcel]) -> Iterator[Any]:
        with _scratch() as scratch:
            pieces = spool(parcels, scratch)
            for number in numbers:
                task: Task = self.tasks.value[number]
                parts = enumerate(task.partitions)
                own = [replace(part, pieces=pieces[number, slot]) for slot, part in parts]
                yield from self._run(number, replace(task, partitions=own), scratch)

    def on_batches(self, number: int, rows: Iterable[Any]) -> Iterator[Any]:
        with _scratch() as scratch:
            task = Task(pl.read_ipc_stream(bytes(row.batch)) for row in rows)
            yield from self._run(number, task, scratch)

    def _run(self, number: int, task: Task, scratch: str) -> Iterator[Any]:
        for name, parts in self.shared.items():
            _unpack(shared_path(name, ""), parts)
        partition = TaskContext.get().partitionId()  # type: ignore[union-attr]
        try:
            output = run_task(
                self.work, task, os.path.join(scratch, f"output-{number}"), scratch, TASK
            )
        except NightkvError as error:
            if isinstance(error, OSError):
                raise  # Spark tries again, perhaps elsewhere
            # Another try would fail alike, and the user needs it told only once.
            yield Report(number, partition, error)
            return
        output.checksum = checksum_of(output.file)
        name, pieces = f"{self.name}:{number}", output.pieces
        for order, piece in enumerate(pieces):
            yield Stored(name, output.checksum, order, piece._replace(file=""), piece.read())
        os.unlink(output.file)
        arrays = output.tally.arrays
        for place, path in enumerate(arrays):
            arrays[place] = f"{name}/{place}"
            with open(path, "rb") as file:
                while chunk := file.read(CHUNK):
                    yield Stored(arrays[place], 0, file.tell() - len(chunk), None, chunk)
        length, rows, size = (
            sum(getattr(p, of) for p in pieces) for of in ("length", "rows", "size")
        )
        whole = [Piece(name, 0, length, rows, size, Span(), False)] if pieces else []
        yield Report(number, partition, replace(output, pieces=whole))


def spool(parcels: Iterable[Parcel], scratch: str) -> dict[tuple[int, int], list[Piece]]:
    """Write parcels to local files. Give the pieces of each task and slot in their order."""
    found = defaultdict(list)
    written: set[tuple[str, int]] = set()
    BROUGHT.clear()
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as file:
        for task, slot, rank, (name, _, order, piece, data) in parcels:
            if slot != FILES and piece:
                here = piece._replace(file=file.name, offset=file.tell(), length=len(data))
                found[task, slot].append((rank, order, here))
                file.write(data)
            elif (name, order) not in written:  # a chunk's order is its offset
                written.add((name, order))
                path = BROUGHT.setdefault(
                    name, os.path.join(scratch, f"file-{os.urandom(8).hex()}")
                )
                with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as brought:
                    brought.seek(order)
                    brought.write(data)
    return defaultdict(list, {key: [each[2] for each in sorted(own)] for key, own in found.items()})


def serialise_batches(batches: Iterable[Any]) -> Iterator[Any]:
    """Rows to a few large values, which cross into an RDD many times faster."""
    for batch in batches:
        frame = pl.DataFrame(batch)
        # Spark's times have no zone of their own. These have that of its session.
        in_utc = frame.cast({name: _in_utc(dtype) for name, dtype in frame.schema.items()})
        data = in_utc.write_ipc_stream(None).getvalue()
        yield pyarrow.record_batch({"batch": [data]})


def shared_path(name: str, on_the_driver: str) -> str:
    return os.path.join(SparkFiles.getRootDirectory(), name) if TaskContext.get() else on_the_driver


def _in_utc(dtype: Any) -> Any:
    match dtype:
        case pl.Datetime() if dtype.time_zone:
            return pl.Datetime(dtype.time_unit, "UTC")
        case pl.List():
            return pl.List(_in_utc(dtype.inner))
        case pl.Map():
            return pl.Map(_in_utc(dtype.key), _in_utc(dtype.value))
        case pl.Struct():
            return pl.Struct({field.name: _in_utc(field.dtype) for field in dtype.fields})
    return dtype


def _unpack(path: str, parts: list[Any]) -> None:
    """Once for each executor, whose tasks all map the one file."""
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.path.exists(path):
            with open(f"{path}.part", "wb") as copy:
                for part in parts:
                    copy.write(part.value)
                    vars(part).pop("_value", None)  # PySpark would keep it in memory
            os.replace(copy.name, path)


def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(
        dir=os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or None
    )
