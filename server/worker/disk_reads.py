"""Reads from the disk for requests that have stepped aside, while the others are answered."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from time import perf_counter_ns
from typing import NamedTuple

from ...store.table.disk import Absent, Wait, steps_to_read
from ..queries.errors import reported

_SLICE = 100_000  # nanoseconds of such work in one turn of the event loop
_THREADS = 8  # which do nothing but wait


class _Job(NamedTuple):
    steps: Iterator[Wait | None]
    on_done: Callable[[], None]


class DiskReads:
    """One for each worker. The requests take turns, so a small one is not behind a large one."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._ready = deque[_Job]()
        self._waits = SimpleQueue[tuple[Wait, _Job]]()
        for _ in range(_THREADS):
            Thread(target=self._keep_waiting, name="nightkv-disk", daemon=True).start()

    def start(self, absent: list[Absent], on_done: Callable[[], None]) -> None:
        self._queue(_Job(steps_to_read(absent), on_done))

    def _queue(self, job: _Job) -> None:
        if not self._ready:
            self._loop.call_soon(self._work)
        self._ready.append(job)

    def _work(self) -> None:
        until = perf_counter_ns() + _SLICE
        while self._ready and perf_counter_ns() < until:
            job = self._ready.popleft()
            if self._proceed(job, until):
                self._ready.append(job)
        if self._ready:
            self._loop.call_soon(self._work)

    def _proceed(self, job: _Job, until: int) -> bool:
        """Say whether it could go on at once."""
        try:
            for wait in job.steps:
                if wait:
                    self._waits.put((wait, job))
                    return False
                if perf_counter_ns() > until:
                    return True
        except Exception as error:  # the request can still be answered, if slowly
            reported(error, "reading ahead")
        job.on_done()
        return False

    def _keep_waiting(self) -> None:
        while True:
            wait, job = self._waits.get()
            wait()
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._queue, job)
            del wait, job  # which would keep their version mapped
