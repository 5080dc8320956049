"""A build's progress: bars on a terminal, and plain lines under cron."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

lazy from rich import progress
lazy from rich.console import Console

from ..builder.runtime.progress import Progress
from .console import say


class _Lines(Progress):
    def __init__(self) -> None:
        self._told: set[str] = set()

    def begin(self, stage: str, tasks: int) -> None:
        self._stage, self._tasks, self._started = stage, tasks, time.monotonic()

    def end(self) -> None:
        tasks = f"{self._tasks:,} task{'s' if self._tasks != 1 else ''}"
        took = time.monotonic() - self._started
        if took >= 1 or self._stage not in self._told:  # a job in rounds repeats its stages
            say(f"{self._stage}: {tasks} in {took:.1f} s")
        self._told.add(self._stage)


class _Bars(Progress):
    def __init__(self, bars: progress.Progress) -> None:
        self._bars = bars

    def begin(self, stage: str, tasks: int) -> None:
        self._bar = self._bars.add_task(stage, total=tasks)

    def advance(self) -> None:
        self._bars.advance(self._bar)

    def end(self) -> None:
        self._bars.advance(self._bar, 0)  # which finishes a stage that had nothing to do


@contextmanager
def showing_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bars:
        yield _Bars(bars)
