"""The Spark engine's side on the executors."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import polars as pl
import pyarrow

from ...store import NightkvError
from ..errors import JobError
from ..rows.memory import TASK
from ..runtime.spill import Piece
from ..runtime.task import Task, run_task

Address = tuple[str, int]
Element = tuple[Address | None, Any]  # a piece's bytes by its address, or a report under None


def address(piece: Piece) -> Address:
    return piece.file, piece.offset


def is_report(element: Element) -> bool:
    return element[0] is None


def route(routes: Any, element: Element) -> list[tuple[int, Element]]:
    return [(task, element) for task in routes.value.get(element[0], ())]


def run_on_pieces(
    stage: str, work: bytes, shared: Any, tasks: Any, number: int, elements: Iterable[Element]
) -> Iterator[Element]:
    with _scratch() as scratch:
        localised = spool(elements, os.path.join(scratch, "input"))
        task: Task = tasks.value[number]
        partitions = [replace(part, pieces=localised(part.pieces)) for part in task.partitions]
        yield from _run(
            f"{stage}:{number}", work, shared, replace(task, partitions=partitions), scratch
        )


def run_on_batches(
    stage: str, work: bytes, shared: Any, number: int, rows: Iterable[Any]
) -> Iterator[Element]:
    with _scratch() as scratch:
        task = Task(pl.read_ipc_stream(bytes(row.batch)) for row in rows)
        yield from _run(f"{stage}:{number}", work, shared, task, scratch)


def serialise_batches(batches: Iterable[Any]) -> Iterator[Any]:
    """Rows to a few large values, which cross into an RDD many times faster."""
    for batch in batches:
        data = pl.DataFrame(batch).write_ipc_stream(None).getvalue()
        yield pyarrow.record_batch({"batch": [data]})


def spool(elements: Iterable[Element], path: str) -> Callable[[list[Piece]], list[Piece]]:
    """Write pieces to a local file. The result points a list of pieces at that file."""
    offsets = {}
    with open(path, "wb") as file:
        for key, data in elements:
            if key is not None:
                offsets[key] = file.tell()
                file.write(data)

    def localised(pieces: list[Piece]) -> list[Piece]:
        if any(address(piece) not in offsets for piece in pieces):
            raise JobError("a task that Spark ran again gave other rows: make it deterministic")
        return [piece._replace(file=path, offset=offsets[address(piece)]) for piece in pieces]

    return localised


def shared_path(name: str, on_the_driver: str) -> str:
    from pyspark import SparkFiles, TaskContext

    return os.path.join(SparkFiles.getRootDirectory(), name) if TaskContext.get() else on_the_driver


def _run(name: str, work: bytes, shared: Any, task: Task, scratch: str) -> Iterator[Element]:
    for file, parts in shared.items():
        if not os.path.exists(path := shared_path(file, "")):
            with tempfile.NamedTemporaryFile(dir=os.path.dirname(path), delete=False) as copy:
                copy.writelines(part.value for part in parts)
            os.replace(copy.name, path)
    try:
        output = run_task(work, task, os.path.join(scratch, "output"), scratch, TASK)
    except NightkvError as error:
        if isinstance(error, OSError):
            raise  # Spark tries again, perhaps elsewhere
        yield None, error  # another try would fail alike, and the user needs it told only once
        return
    # With the checksum in its name, one attempt's piece can never pass for another's.
    named = [piece._replace(file=f"{name}:{output.checksum}") for piece in output.pieces]
    for piece, renamed in zip(output.pieces, named, strict=True):
        yield address(renamed), piece.read()
    yield None, replace(output, pieces=named)


def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(
        dir=os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or None
    )
