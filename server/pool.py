"""Keeps the wanted number of worker processes alive, and acts on signals.

A worker and its supervisor share a pipe. The supervisor sends a ping each second. The first answer
says that the worker serves, and the pipe's end tells either side that the other is gone.
"""

import logging
import multiprocessing
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection as Pipe
from multiprocessing.connection import wait
from signal import SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2

from ..store import NightkvError

log = logging.getLogger("nightkv")

DRAIN_SECONDS = 10
HUNG_SECONDS = 30
_EXIT_SECONDS = 2  # from the end of a worker's work to the end of its process
_RETRY_SECONDS = 5
# A terminal sends its signals to every process, but these are the supervisor's to act on.
_NOT_FOR_WORKERS = frozenset({SIGINT, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2})
_CAUGHT = _NOT_FOR_WORKERS | {SIGTERM, SIGTTIN, SIGTTOU}

type Work = Callable[[Pipe], None]  # all that a worker does. It may send why it could not start


@contextmanager
def caught_signals() -> Iterator[socket.socket]:
    """A socket that gets each signal's number as a byte."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    wakeup = signal.set_wakeup_fd(writer.fileno())
    handlers = {number: signal.signal(number, lambda *_: None) for number in _CAUGHT}
    with reader, writer:
        try:
            yield reader
        finally:
            signal.set_wakeup_fd(wakeup)
            for number, handler in handlers.items():
                signal.signal(number, handler)


class Pool:
    def __init__(self, work: Work, size: int, signals: socket.socket) -> None:
        self._work = work
        self._size = size
        self._signals = signals
        self._children: list[_Child] = []  # oldest first
        self._is_stopping = False
        self._tick_at = 0.0
        self._retry_at = 0.0

    def run(self) -> None:
        """Return when a signal says to stop. The workers still run then."""
        while not self._is_stopping:
            self._resize()
            self._watch()

    def drain(self) -> None:
        self._is_stopping = True
        for child in self._children:
            child.retire()
        while self._children:
            self._watch()

    def _resize(self) -> None:
        """An outdated worker is retired only once another serves in its place, one at a time."""
        staying = [child for child in self._children if not child.is_retired]
        serving = [child for child in staying if child.is_ready]
        for child in serving[: -self._size]:
            child.retire()
            staying.remove(child)
        most = self._size + any(child.is_outdated for child in staying)
        if time.monotonic() >= self._retry_at:
            for _ in range(most - len(staying)):
                self._children.append(_Child(self._work))

    def _watch(self) -> None:
        pipes = [child.pipe for child in self._children]
        ready = wait([self._signals, *pipes], self._tick_at - time.monotonic())
        if self._signals in ready:
            for number in self._signals.recv(64):
                self._on_signal(number)
        for child in [child for child in self._children if child.pipe in ready]:
            if not child.listen():
                self._on_end(child)
        # Silence is counted in ticks. By the clock, a machine's suspension would look like a hang.
        if time.monotonic() >= self._tick_at:
            self._tick_at = time.monotonic() + 1
            for child in self._children:
                child.tick()

    def _on_signal(self, number: int) -> None:
        if number == SIGINT and self._is_stopping:
            for child in self._children:
                child.process.kill()
        elif number in (SIGINT, SIGQUIT, SIGTERM):
            self._is_stopping = True
        elif number == SIGHUP:
            log.info("replacing the workers")
            self._retry_at = 0
            for child in self._children:
                child.is_outdated = True
        elif number == SIGTTIN:
            self._size += 1
        elif number == SIGTTOU:
            self._size = max(1, self._size - 1)

    def _on_end(self, child: _Child) -> None:
        self._children.remove(child)
        child.reap()
        if child.is_retired or self._is_stopping:
            return
        if child.is_ready or child.process.exitcode in (-SIGKILL, -SIGTERM):
            log.error("worker %s ended (%s), so another starts", child.process.pid, child.cause)
            if not child.is_ready:  # the next may well be killed too, as for lack of memory
                self._retry_at = time.monotonic() + 1
        elif any(other.is_ready and not other.is_retired for other in self._children):
            log.error("a worker could not start (%s), so the others serve on", child.cause)
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        else:
            raise NightkvError(f"a worker could not start: {child.cause}")


class _Child:
    """A worker, as its supervisor sees it."""

    def __init__(self, work: Work) -> None:
        self.is_ready = False
        self.is_outdated = False
        self.is_retired = False
        self.cause = ""  # of its end
        self._silent_seconds = 0
        self.pipe, theirs = multiprocessing.Pipe()
        # A fork would copy the follower's locks without its threads.
        self.process = multiprocessing.get_context("spawn").Process(target=work, args=(theirs,))
        with theirs, _blocked(_NOT_FOR_WORKERS):  # a child inherits that
            self.process.start()
        self._ping()

    def listen(self) -> bool:
        """Take its next message. False if it has ended."""
        try:
            fault = self.pipe.recv()
        except EOFError, OSError:
            return False
        if fault:
            self.cause = fault
        else:
            self.is_ready = True
            self._silent_seconds = 0
        return True

    def tick(self) -> None:
        self._silent_seconds += 1
        patience = DRAIN_SECONDS + _EXIT_SECONDS if self.is_retired else HUNG_SECONDS
        if self._silent_seconds > patience:
            self.cause = f"it hung for {patience} seconds"
            self.process.kill()
        elif self._silent_seconds == 1:
            self._ping()

    def retire(self) -> None:
        if not self.is_retired:
            self.is_retired = True
            self._silent_seconds = 0
            self.process.terminate()

    def reap(self) -> None:
        self.pipe.close()
        self.process.join(_EXIT_SECONDS)
        self.process.kill()
        self.process.join()
        status = self.process.exitcode or 0
        if not self.cause:
            self.cause = f"signal {-status}" if status < 0 else f"exit status {status}"
        if status == -signal.SIGBUS:
            self.cause += ": a file that it served was cut short, or the disk failed"

    def _ping(self) -> None:
        with suppress(OSError):  # its end shows when the pipe is read
            self.pipe.send("")


@contextmanager
def _blocked(signals: frozenset[signal.Signals]) -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
