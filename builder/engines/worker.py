"""The local engine's workers, and their parent, which loads the libraries once for them all."""

import gc
import importlib
import os
import signal
import sys
import threading
import warnings
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

from ...store import NightkvError
lazy from ..runtime.task import run_task

_PRELOADED = ("..runtime.task", "pyarrow")


def fork_workers(orders: Connection) -> None:
    """An order is None to start a worker on the pipe that follows, or the numbers of some to end.

    Nothing here uses Polars, whose threads would not survive a fork.
    """
    # Imports and jobs make millions of containers, and hardly any cycles.
    gc.set_threshold(200_000)
    for module in _PRELOADED:
        importlib.import_module(module, __package__)
    gc.freeze()

    workers: list[int] = []
    while True:
        numbers = orders.recv()
        if numbers is None:
            with Connection(recv_handle(orders)) as pipe:
                workers.append(_forked(pipe, orders))
        else:
            orders.send(_ended([workers[number] for number in numbers]))


def _ended(pids: list[int]) -> list[int]:
    for pid in pids:  # all first, so that they free their memory side by side
        os.kill(pid, signal.SIGKILL)
    return [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]


def _forked(pipe: Connection, orders: Connection) -> int:
    # The libraries' only threads so far tidy up in the background, and a worker does without.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid:
        return pid
    try:
        orders.close()
        _watch_driver()
        _serve(pipe)
    except EOFError, ConnectionError:
        pass
    except BaseException:
        sys.excepthook(*sys.exc_info())
    os._exit(1)


def _serve(pipe: Connection) -> None:
    while True:
        arguments = pipe.recv()
        try:
            result: object = run_task(*arguments)
        except (NightkvError, OSError) as error:
            result = error
        sys.stdout.flush()
        pipe.send(result)


def _watch_driver() -> None:
    def exit_with_driver() -> None:
        os.read(0, 1)  # nothing is ever sent: this returns when the driver is gone, however it went
        os._exit(1)

    threading.Thread(target=exit_with_driver, daemon=True).start()


if __name__ == "__main__":
    try:
        fork_workers(Connection(int(sys.argv[1])))
    except EOFError, ConnectionError:
        os._exit(1)
