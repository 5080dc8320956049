"""The Spark engine. Spark schedules, shuffles and retries; the tasks are the local engine's.

A stage is an RDD with one partition a task. Its elements are the task's pieces, as Arrow IPC
bytes that the JVM never looks into, and one report. Only the reports go to the driver.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...store import NightkvError
from ..errors import JobError
from ..runtime.engine import Engine
from ..runtime.spill import Piece
from ..runtime.task import Output, Packed, Task
from . import executor
from .local import WORKER_ENVIRONMENT

try:
    from py4j.protocol import Py4JJavaError
    from pyspark import RDD, Broadcast, StorageLevel
    from pyspark.sql import DataFrame, SparkSession
except ImportError:
    raise NightkvError(
        "the Spark engine needs PySpark and Java 17: install nightkv with its extra `spark`, "
        "as in `pip install '.[spark]'`"
    ) from None

_BROADCAST_PART = 256 << 20


@dataclass(frozen=True)
class _Batches:
    """The source of tasks that read a DataFrame's partitions."""

    rdd: RDD[Any]


class SparkEngine(Engine):
    keeps_files = False

    def __init__(self, scratch: str, budget: int, spark: "SparkSession | str | None") -> None:
        super().__init__(scratch, budget)
        given = spark if isinstance(spark, SparkSession) else SparkSession.getActiveSession()
        self._own_session = None if given else _new_session(spark)
        self._context = (given or SparkSession.active()).sparkContext
        self._environment = dict(self._context.environment)
        self._context.environment.update(WORKER_ENVIRONMENT)
        self.slots = self._context.defaultParallelism
        self._stages: dict[str, RDD[Any]] = {}
        self._released: list[str] = []
        self._shared: dict[str, tuple[str, list[Broadcast[bytes]]]] = {}
        self._broadcasts: list[Broadcast[Any]] = []

    def __exit__(self, kind: object = None, *exception: object) -> None:
        if self._own_session:
            self._own_session.stop()
            return
        self._context.environment.clear()
        self._context.environment.update(self._environment)
        for stage in self._stages.values():
            stage.unpersist()
        for broadcast in self._broadcasts:
            broadcast.destroy()

    def run(
        self, work: Packed, tasks: Sequence[Task], resident: int
    ) -> Iterator[tuple[int, Output]]:
        while self._released:
            self._stages.pop(self._released.pop()).unpersist()
        if not tasks:
            return
        stage = os.path.basename(self.new_file())
        shared = dict(map(self._shared.__getitem__, work.broadcasts))
        if isinstance(batches := tasks[0].source, _Batches):
            attempt = partial(executor.run_on_batches, stage, work.pickle, shared)
            inputs = batches.rdd
        else:
            attempt = partial(
                executor.run_on_pieces, stage, work.pickle, shared, self._broadcast(tasks)
            )
            inputs = self._routed(tasks)
        results = inputs.mapPartitionsWithIndex(attempt).persist(StorageLevel.DISK_ONLY)
        self._stages[stage] = results
        try:
            reports = results.filter(executor.is_report).values().collect()
        except Py4JJavaError as error:
            reason = str(error.java_exception).split("\n\tat ")[0]
            raise JobError(f"Spark gave up on a stage: {reason}") from None
        for number, report in enumerate(reports):
            if isinstance(report, NightkvError):
                raise report
            yield number, report

    def tasks_over(self, frame: DataFrame) -> list[Task]:
        source = _Batches(frame.mapInArrow(executor.serialise_batches, "batch binary").rdd)
        return [Task(source)] * source.rdd.getNumPartitions()

    def fetch(self, pieces: list[Piece]) -> list[Piece]:
        elements = (
            element
            for stage in {_stage_of(piece) for piece in pieces}
            for element in self._stages[stage].toLocalIterator()
        )
        return executor.spool(elements, self.new_file())(pieces)

    def share(self, path: str) -> Callable[[], str]:
        name = f"nightkv-{os.urandom(8).hex()}"
        with open(path, "rb") as file:
            parts = iter(partial(file.read, _BROADCAST_PART), b"")
            self._shared[path] = name, [self._broadcast(part) for part in parts]
        return partial(executor.shared_path, name, path)

    def release(self, pieces: list[Piece]) -> None:
        # The collector may call this in the midst of a call to the JVM, so it only takes a note.
        self._released += {_stage_of(piece) for piece in pieces}

    def _routed(self, tasks: Sequence[Task]) -> RDD[Any]:
        """Each task's pieces, in its partition."""
        routes, stages = defaultdict(list), set()
        for number, task in enumerate(tasks):
            for piece in (piece for partition in task.partitions for piece in partition.pieces):
                routes[executor.address(piece)].append(number)
                stages.add(_stage_of(piece))
        if not routes:
            return self._context.parallelize([], len(tasks))
        route = partial(executor.route, self._broadcast(dict(routes)))
        routed = self._context.union(
            [self._stages[stage].flatMap(route) for stage in sorted(stages)]
        )
        return routed.partitionBy(len(tasks), int).values()

    def _broadcast(self, value: Any) -> Broadcast[Any]:
        self._broadcasts.append(self._context.broadcast(value))
        return self._broadcasts[-1]


def _stage_of(piece: Piece) -> str:
    return piece.file.partition(":")[0]


def _new_session(master: Any) -> SparkSession:
    builder = SparkSession.builder.appName("nightkv").config("spark.ui.showConsoleProgress", False)
    if master:
        builder = builder.master(master)
    if "PYSPARK_GATEWAY_PORT" not in os.environ:  # else spark-submit has settled all this
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        builder = builder.config("spark.log.level", "ERROR")
    try:
        return builder.getOrCreate()
    except Exception as error:
        raise NightkvError(f"Spark did not start; it needs Java 17 or later: {error}") from error
