"""A worker process of the local engine."""

import gc
import os
import sys
import threading
from multiprocessing.connection import Connection

from ...store import NightkvError


def serve(pipe: Connection) -> None:
    # Imports and jobs make millions of containers, and hardly any cycles.
    gc.set_threshold(200_000)
    from ..runtime.task import run_task  # not lazily: it must load while the driver does

    gc.freeze()
    while True:
        arguments = pipe.recv()
        try:
            result: object = run_task(*arguments)
        except (NightkvError, OSError) as error:
            result = error
        sys.stdout.flush()
        pipe.send(result)


def exit_with_driver() -> None:
    os.read(0, 1)  # nothing is ever sent: this returns when the driver is gone, however it went
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=exit_with_driver, daemon=True).start()
    try:
        serve(Connection(int(sys.argv[1])))
    except EOFError, ConnectionError:
        os._exit(1)
