"""Commands that run side by side, and can be paused or killed before any storage operation.

Each is a thread that passes for a process. Only one runs at a time, so a seed repeats a run.
"""

import os
import shutil
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import wraps
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

from nightkv.builder.runtime import workspace
from nightkv.store import clock
from nightkv.store.log import claim
from nightkv.store.storage import Folder
from nightkv.store.storage.bucket import Bucket

_OPERATIONS = ("stream", "map", "exists", "names", "create", "keep", "adopt", "delete", "clear")
_pids = count(1 << 23)  # above any real one
_alive = set()


class Killed(BaseException):
    """A killed command gets this from every further operation, so it clears nothing up."""


class Command(threading.Thread):
    def __init__(self, name, function):
        super().__init__(name=name, daemon=True)
        self.pid = next(_pids)
        self.result = self.error = None
        self.is_killed = self.has_ended = False
        self._function = function
        self._operations = 0  # that it may still make
        self._go, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        _alive.add(self.pid)
        self.start()

    def run(self):
        self._go.acquire()
        try:
            self.result = self._function()
        except BaseException as error:
            self.error = error
        _alive.remove(self.pid)
        self.has_ended = True
        self._paused.release()

    def advance(self, operations):
        self._operations = operations
        self._go.release()
        assert self._paused.acquire(timeout=120), f"{self.name} hangs"

    def kill(self):
        self.is_killed = True
        self.advance(0)

    def before_operation(self):
        if not (self._operations or self.is_killed):
            self._paused.release()
            self._go.acquire()
        if self.is_killed:
            raise Killed
        self._operations -= 1

    def sleep(self):
        """It waits for another, which must then have a turn."""
        self._operations = 0


def current():
    thread = threading.current_thread()
    return thread if isinstance(thread, Command) else None


@contextmanager
def interleaved(on_created):
    """`on_created` gets a command's every new file: its location and its bytes."""

    def pausing(operation):
        @wraps(operation)
        def paused(storage, *arguments):
            # The ledger is read under a lock of the kernel's, which a pause would keep.
            if not (command := current()) or storage.location.endswith("/ledger"):
                return operation(storage, *arguments)
            command.before_operation()
            return operation(storage, *arguments)

        return paused

    def telling(operation):
        def told(storage, name, data):
            with _atomically():
                is_created = operation(storage, name, data)
                if is_created and current():
                    on_created(storage.locate(name), data)
            return is_created

        return told

    def signal(pid, _):
        if pid not in _alive and pid != os.getpid():
            raise ProcessLookupError

    def remove_tree(*arguments, **options):
        if current() and current().is_killed:
            raise Killed
        shutil.rmtree(*arguments, **options)

    def sleep(seconds, really=time.sleep):
        return current().sleep() if current() else really(seconds)

    def stamp(epoch=None, now=time.time(), really=clock.stamp):  # noqa: B008
        """Time stands still, or the names of versions would depend on this machine's speed."""
        return really(epoch or now)

    system = vars(os) | {"kill": signal, "getpid": lambda: (current() or _This).pid}
    files = vars(shutil) | {"rmtree": remove_tree}
    with ExitStack() as stack:
        for kind in (Folder, Bucket):
            stack.enter_context(patch.object(kind, "create", telling(kind.create)))
            for name in _OPERATIONS:
                stack.enter_context(patch.object(kind, name, pausing(getattr(kind, name))))
        stack.enter_context(patch.object(claim, "os", SimpleNamespace(**system)))
        stack.enter_context(patch.object(workspace, "shutil", SimpleNamespace(**files)))
        stack.enter_context(patch.object(time, "sleep", sleep))
        stack.enter_context(patch.object(clock, "stamp", stamp))
        stack.enter_context(patch.object(os, "fsync", lambda _: None))  # no power is cut here
        yield


class _This:
    pid = os.getpid()


@contextmanager
def _atomically():
    """What an operation does within itself is no step of its own."""
    if command := current():
        left, command._operations = command._operations, -1
    try:
        yield
    finally:
        if command:
            command._operations = left
