"""The local engine: one single-threaded worker process a core, and files between them."""

import os
import subprocess
import sys
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count
from multiprocessing.connection import Connection, Pipe, wait
from multiprocessing.reduction import send_handle
from typing import NamedTuple

from ...store.machine import available_cores
from ..errors import JobError
from ..rows import memory
from ..runtime.engine import Engine
lazy from ..runtime.task import Output, Packed, Task

ATTEMPTS = 3
WORKER_ENVIRONMENT = {
    "POLARS_MAX_THREADS": "1",
    "POLARS_ROW_GROUP_PREFETCH_SIZE": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Fresh pages are dear, so both allocators keep what they have and ask for huge pages.
    "POLARS_THP": "1",
    "_RJEM_MALLOC_CONF": "narenas:1,oversize_threshold:0,dirty_decay_ms:3000",  # Polars' jemalloc
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:"
    "glibc.malloc.mmap_threshold=0x2000000:glibc.malloc.trim_threshold=0x4000000",
    "PYTHONHASHSEED": "0",  # a job that iterates over a set must not vary from run to run
}


class LocalEngine(Engine):
    def __init__(self, scratch: str, budget: int, workers: int | None = None) -> None:
        super().__init__(scratch, budget)
        self.slots = min(workers or available_cores(), memory.tasks_at_once(budget))
        self._parent = _Parent()  # now, so that it loads its libraries while the driver does
        self._workers: list[_Worker] = []

    def __exit__(self, *exception: object) -> None:
        with closing(self._parent), suppress(_ParentDied):
            self._resize(0)

    def run(
        self, work: Packed, tasks: Sequence[Task], resident: int
    ) -> Iterator[tuple[int, Output]]:
        allowed = min(self.slots, memory.tasks_at_once(self.budget, resident, "this stage"))
        self._resize(min(allowed, max(1, len(tasks), len(self._workers))))
        share = (self.budget - memory.DRIVER) // len(self._workers)
        waiting, attempts = deque(range(len(tasks))), Counter[int]()
        running: dict[_Worker, tuple[int, str]] = {}

        def hand_out() -> None:
            for worker in self._workers:
                if waiting and worker not in running:
                    number, file = running[worker] = waiting.popleft(), self.new_file()
                    with suppress(ConnectionError):  # a dead worker shows when it is read from
                        worker.pipe.send((work.pickle, tasks[number], file, self.scratch, share))

        try:
            hand_out()
            while running:
                ready = wait([worker.pipe for worker in running])
                worker = next(worker for worker in running if worker.pipe in ready)
                number, file = running.pop(worker)
                try:
                    result = worker.pipe.recv()
                except EOFError, OSError:
                    attempts[number] += 1
                    self._replace_dead(worker, file, tasks[number], attempts[number])
                    waiting.appendleft(number)
                    hand_out()
                    continue
                if isinstance(result, Exception):
                    raise result
                hand_out()
                yield number, result
        finally:
            with suppress(_ParentDied):  # which must not hide the error that ends the stage
                self._dismiss(list(running))

    def _replace_dead(self, worker: _Worker, file: str, task: Task, attempts: int) -> None:
        [status] = self._dismiss([worker])
        with suppress(FileNotFoundError):
            os.unlink(file)
        if attempts == ATTEMPTS:
            how = f"signal {-status}" if status < 0 else f"exit status {status}"
            where = getattr(task.source, "place", "one task")
            raise JobError(
                f"{ATTEMPTS} workers died on {where}, the last with {how}. "
                "If the system killed them for memory, lower --memory"
            )
        self._workers.append(self._parent.start())

    def _resize(self, workers: int) -> None:
        self._dismiss(self._workers[workers:])
        self._workers += [self._parent.start() for _ in range(workers - len(self._workers))]

    def _dismiss(self, workers: list[_Worker]) -> list[int]:
        """Return their exit statuses."""
        for worker in workers:
            self._workers.remove(worker)
        return self._parent.end(workers) if workers else []


class _ParentDied(JobError):
    """Its workers then end with the driver's pipe."""


class _Worker(NamedTuple):
    number: int
    pipe: Connection


class _Parent:
    """The process that forks the workers. `worker.py` has its side."""

    def __init__(self) -> None:
        self._numbers = count()
        self._orders, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker", str(theirs.fileno())],
                env=os.environ | WORKER_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,
                stdout=sys.__stderr__,  # a job's prints must not mix with the build's result
                process_group=0,  # Ctrl-C is for the driver, which then ends its workers
            )

    def start(self) -> _Worker:
        ours, theirs = Pipe()
        with theirs, _reporting_its_death():
            self._orders.send(None)
            send_handle(self._orders, theirs.fileno(), self._process.pid)
        return _Worker(next(self._numbers), ours)

    def end(self, workers: list[_Worker]) -> list[int]:
        with ExitStack() as pipes, _reporting_its_death():
            for worker in workers:
                pipes.enter_context(worker.pipe)
            self._orders.send([worker.number for worker in workers])
            return list(self._orders.recv())

    def close(self) -> None:
        with self._process, self._orders:
            self._process.kill()


@contextmanager
def _reporting_its_death() -> Iterator[None]:
    try:
        yield
    except EOFError, ConnectionError:
        raise _ParentDied(
            "the workers' parent died. If the system killed it for memory, lower --memory"
        ) from None
