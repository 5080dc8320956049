"""Following from within one process, for the embedded reader and for other WSGI servers."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Protocol

from ..options import ServerOptions
from .follower import Follower
from .shared import SharedDocument


class Tidies(Protocol):
    def tidy(self) -> None: ...


def keep_tidy(subject: Tidies, stopped: threading.Event, every: float = 0.1) -> None:
    def run() -> None:
        while not stopped.wait(every):
            subject.tidy()

    threading.Thread(target=run, name="nightkv-tidy", daemon=True).start()


class InProcess[T: Tidies]:
    """Something that reads a shared document, with a follower that writes it.

    Threads do not survive a fork, so a forked process starts its own on first use.
    """

    def __init__(
        self,
        root: str,
        options: ServerOptions,
        make: Callable[[SharedDocument], T],
    ) -> None:
        self._arguments = root, options, make
        self._lock = threading.Lock()
        self._start()

    def get(self) -> T:
        if self._pid != os.getpid():
            with self._lock:
                if self._pid != os.getpid():
                    self._start()
        return self._subject

    def _start(self) -> None:
        root, options, make = self._arguments
        shared, stopped = SharedDocument(), threading.Event()
        follower = Follower(root, shared, options)
        self.close = weakref.finalize(self, _stop, follower, stopped)
        follower.settled.wait()
        self._subject = make(shared)
        keep_tidy(self._subject, stopped)
        self._pid = os.getpid()


def _stop(follower: Follower, stopped: threading.Event) -> None:
    stopped.set()
    follower.stop()
