"""The Spark engine. Spark schedules, shuffles and retries; the tasks are the local engine's.

A stage is an RDD. Its elements are the tasks' pieces, as Arrow IPC bytes that the JVM never looks
into, and one report a task. Only the reports go to the driver.
"""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any
from zlib import crc32

from ...store import NightkvError
from ...store.storage.services import portable_settings
from ..errors import InputError, JobError
from ..inputs.file import BROUGHT, InputFile
from ..runtime.engine import Engine
from ..runtime.spill import Piece
from ..runtime.task import Output, Packed, Task
from . import executor
from .local import WORKER_ENVIRONMENT
from .routing import FILES, Home, Parcel, Routes, Stored, homes_of, without_pieces

try:
    from py4j.protocol import Py4JJavaError
    from pyspark import RDD, Broadcast, StorageLevel
    from pyspark.errors import PySparkException
    from pyspark.sql import DataFrame, SparkSession
except ImportError:
    raise NightkvError(
        "the Spark engine needs PySpark and Java 17: install nightkv with its extra `spark`, "
        "as in `pip install '.[spark]'`"
    ) from None

_BROADCAST_PART, _FETCHED_AT_ONCE = 64 << 20, 128 << 20
_UNBOUNDED, _MOST_CORES = 64, 1024  # executors to plan for if there is no limit, and cores at most


@dataclass(frozen=True)
class _Batches:
    """The source of tasks that read a DataFrame's partitions."""

    rdd: RDD[Any]


class SparkEngine(Engine):
    keeps_files = False

    def __init__(self, scratch: str, budget: int, spark: SparkSession | str | None) -> None:
        super().__init__(scratch, budget)
        given = spark if isinstance(spark, SparkSession) else SparkSession.getActiveSession()
        self._own_session = None if given else _new_session(spark)
        self._session = given or SparkSession.active()
        self._context = self._session.sparkContext
        self._environment = dict(self._context.environment)
        self._context.environment.update(
            portable_settings() | self._environment | WORKER_ENVIRONMENT
        )
        self.slots = max(self._context.defaultParallelism, _cores_to_come(self._context.getConf()))
        self._stages: dict[str, RDD[Any]] = {}
        self._homes: dict[str, Home] = {}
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
        name, shared = (
            os.path.basename(self.new_file()),
            dict(map(self._shared.__getitem__, work.broadcasts)),
        )
        batches = tasks[0].source
        if isinstance(batches, _Batches):
            stage = executor.Stage(name, work.pickle, shared, None)
            results = batches.rdd.mapPartitionsWithIndex(stage.on_batches)
        else:
            light = self._broadcast(list(map(without_pieces, tasks)))
            results = self._results(executor.Stage(name, work.pickle, shared, light), tasks)
        for number, partition, outcome in sorted(self._kept(name, results), key=lambda r: r.task):
            if isinstance(outcome, NightkvError):
                raise outcome
            self._homes[f"{name}:{number}"] = Home(name, partition, outcome.checksum)
            yield number, outcome

    def find_files(self, source: str) -> list[InputFile]:
        from .hadoop import read_files

        name = os.path.basename(self.new_file())
        with _told(f"{source} can't be read", InputError):
            fetched = sorted(
                self._kept(name, read_files(self._session, source)), key=lambda f: f.path.split("/")
            )
        self._homes |= {file.path: Home(name, file.partition, 0) for file in fetched}
        return [InputFile(file.path, file.path, file.size, None) for file in fetched]

    def tasks_over(self, frame: DataFrame) -> list[Task]:
        source = _Batches(frame.mapInArrow(executor.serialise_batches, "batch binary").rdd)
        return [Task(source)] * source.rdd.getNumPartitions()

    def fetch(self, pieces: list[Piece]) -> list[Piece]:
        names = [piece.file for piece in pieces]
        return executor.spool(self._parcels(names, 0), self.scratch)[0, 0]

    def fetch_files(self, names: list[str]) -> list[str]:
        executor.spool(self._parcels(names, FILES), self.scratch)
        return [BROUGHT[name] for name in names]

    def share(self, path: str) -> Callable[[], str]:
        name = f"nightkv-{os.urandom(8).hex()}"
        with open(path, "rb") as file:
            parts = iter(partial(file.read, _BROADCAST_PART), b"")
            self._shared[path] = name, [self._broadcast(part) for part in parts]
        return partial(executor.shared_path, name, path)

    def release(self, pieces: list[Piece]) -> None:
        # The collector may call this in the midst of a call to the JVM, so it only takes a note.
        self._released += {self._homes[piece.file].stage for piece in pieces}

    def _results(self, stage: executor.Stage, tasks: Sequence[Task]) -> RDD[Any]:
        """A task runs where its rows are if they all lie in one partition. Others are shuffled."""
        at_home, parts = homes_of(tasks, self._homes), []
        by_stage = defaultdict[str, dict[int, list[int]]](dict)
        for number, (earlier, partition) in at_home.items():
            by_stage[earlier].setdefault(partition, []).append(number)
        for earlier, numbers in by_stage.items():
            routes = self._routes({n: tasks[n] for n in chain(*numbers.values())})
            run = partial(_at_home, stage, routes, self._broadcast(numbers))
            parts.append(self._stored(earlier).mapPartitionsWithIndex(run))
        if others := [number for number in range(len(tasks)) if number not in at_home]:
            routes = self._routes(dict(enumerate(tasks[number] for number in others)))
            parcels: RDD[Any] = self._context.parallelize([], len(others))
            if earliers := routes.value.stages:
                stored = self._context.union(list(map(self._stored, earliers)))
                parcels = stored.flatMap(partial(_addressed, routes)).partitionBy(len(others), int)
            parts.append(
                parcels.mapPartitionsWithIndex(partial(_shuffled, stage, self._broadcast(others)))
            )
        return self._context.union(parts)

    def _parcels(self, names: list[str], slot: int) -> Iterator[Parcel]:
        """Spark collects a partition in memory, so a large one is first spread over several."""
        ranks = {name: rank for rank, name in enumerate(names)}
        for stage in {name.partition(":")[0] for name in names}:
            wanted = self._stored(stage).filter(lambda stored: stored.name in ranks)
            sizes = wanted.mapPartitions(lambda each: [sum(len(s.data) for s in each)]).collect()
            if max(sizes) > _FETCHED_AT_ONCE:
                spread = wanted.keyBy(
                    lambda stored: crc32(b"%b %d" % (stored.name.encode(), stored.order))
                )
                wanted = spread.partitionBy(2 * sum(sizes) // _FETCHED_AT_ONCE, int).values()
            for stored in wanted.toLocalIterator(prefetchPartitions=True):
                yield Parcel(0, slot, ranks[stored.name], stored)

    def _routes(self, tasks: dict[int, Task]) -> Broadcast[Routes]:
        return self._broadcast(Routes(tasks, self._homes))

    def _kept(self, name: str, results: RDD[Any]) -> list[Any]:
        """Run and keep a stage, and give its reports."""
        self._stages[name] = results.persist(StorageLevel.DISK_ONLY)
        with _told("Spark gave up on a stage", JobError):
            return results.filter(lambda element: not isinstance(element, Stored)).collect()

    def _stored(self, stage: str) -> RDD[Stored]:
        return self._stages[stage].filter(lambda element: isinstance(element, Stored))

    def _broadcast(self, value: Any) -> Broadcast[Any]:
        self._broadcasts.append(self._context.broadcast(value))
        return self._broadcasts[-1]


def _at_home(stage: executor.Stage, routes: Any, numbers: Any, index: int, stored: Any) -> Any:
    parcels = chain.from_iterable(map(routes.value.parcels, stored))
    return stage.on_parcels(numbers.value[index], parcels) if index in numbers.value else ()


def _addressed(routes: Any, stored: Stored) -> Iterator[tuple[int, Parcel]]:
    return ((parcel.task, parcel) for parcel in routes.value.parcels(stored))


def _shuffled(stage: executor.Stage, numbers: Any, index: int, parcels: Any) -> Any:
    number = numbers.value[index]
    return stage.on_parcels([number], (parcel._replace(task=number) for _, parcel in parcels))


@contextmanager
def _told(what: str, kind: type[NightkvError]) -> Iterator[None]:
    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        reason = str(getattr(error, "java_exception", error)).split("\n\tat ")[0]
        reason += "".join(re.findall(r"\nCaused by: .*", str(error))[-1:])
        raise kind(f"{what}: {reason}") from None


def _cores_to_come(settings: Any) -> int:
    """Under dynamic allocation, it is waiting tasks that bring executors."""
    if settings.get("spark.dynamicAllocation.enabled", "").lower() != "true":
        return 0
    executors = int(settings.get("spark.dynamicAllocation.maxExecutors", _UNBOUNDED))
    return min(executors * int(settings.get("spark.executor.cores", 1)), _MOST_CORES)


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
