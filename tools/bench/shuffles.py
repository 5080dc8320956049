"""How many bytes Spark shuffles, by its own count, beside those that the tasks wrote."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

lazy from pyspark.sql import SparkSession

from ...builder import BuildOptions, Job, Recommend, Top, build
from ...builder.runtime import runner, shuffle
from . import workloads
from .builds import EVENTS, SPARK
from .harness import Bench, report


@dataclass
class Count:
    shuffled: int = 0
    written: int = 0  # by the tasks of stages that end in a shuffle
    tasks: int = 0  # of the largest stage


@contextmanager
def counting_shuffles(session: Any) -> Iterator[Count]:
    context, count, group = session.sparkContext, Count(), os.urandom(8).hex()
    execute = runner.Runner.execute

    def counted(
        self: runner.Runner, plan: Any, produce: Any, by: tuple[str, ...] = (), *more: int
    ) -> Any:
        exchange = execute(self, plan, produce, by, *more)
        count.written += sum(piece.length for piece in exchange.pieces) * bool(by)
        return exchange

    context.setJobGroup(group, "counted")
    with patch.object(runner.Runner, "execute", counted):
        yield count
    context._jsc.sc().listenerBus().waitUntilEmpty()
    tracker, store = context.statusTracker(), context._jsc.sc().statusStore()
    jobs = map(tracker.getJobInfo, tracker.getJobIdsForGroup(group))
    for stage in map(store.lastStageAttempt, {number for job in jobs for number in job.stageIds}):
        count.shuffled += stage.shuffleWriteBytes()
        count.tasks = max(count.tasks, stage.numTasks())


def run(bench: Bench) -> None:
    rows = bench.scaled(EVENTS)
    logs = workloads.events(bench, rows)
    header = ("", "most tasks", "MB written", "MB shuffled", "ratio", "tables")

    def line(name: str, job: Job, partitions: int = 256, parallelism: int = 2) -> list[str]:
        with _session(parallelism) as session, counting_shuffles(session) as count:
            options = BuildOptions(spark=session, partitions=partitions)
            built = build(job, bench.fresh("ours"), logs, options).manifest
        sizes = (f"{size / 1e6:,.0f}" for size in (count.written, count.shuffled))
        ratio = f"{count.shuffled / count.written:.2f}x"
        return [name, f"{count.tasks:,}", *sizes, ratio, built.fingerprint[:8]]

    with patch.object(shuffle, "PARTITION", 1):  # as if the data called for all the partitions
        lines = [line(f"{n:,} partitions", Top(key="user_id"), n) for n in (16, 256, 4096)]
    report(f"top on Spark, {rows:,} events, with Spark's compression off", header, lines)
    job = Recommend(tune=False, neighbours=100)
    lines = [line(f"{n} tasks", job, parallelism=n) for n in (2, 16, 200)]
    report(f"recommend on Spark, {rows:,} events", header, lines)


@contextmanager
def _session(parallelism: int) -> Iterator[Any]:
    os.environ.update(SPARK | {"PYSPARK_PYTHON": sys.executable})
    settings: dict[str, Any] = {
        "spark.default.parallelism": parallelism,
        "spark.log.level": "ERROR",
    }
    settings |= {"spark.shuffle.compress": False, "spark.ui.showConsoleProgress": False}
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session:
        yield session
