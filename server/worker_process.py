"""One worker's life: it listens, shows its supervisor that it is alive, and drains at the end."""

import asyncio
import gc
import signal
import socket
import sys
import threading
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection as Pipe
from typing import Any

lazy import uvloop

from ..store import NightkvError
from .logs import log_to_stderr
from .options import ServerOptions
from .pool import DRAIN_SECONDS
from .swap.in_process import keep_tidy
from .worker.sockets import Acceptor

# The supervisor imports this module too, and needs none of these.
lazy from .http.connection import Framer, HttpConnection
lazy from .http.flask_app import app_for
lazy from .http.service import Service
lazy from .http.wsgi import FlaskThreads
lazy from .redis.connection import RedisConnection
lazy from .worker.connection import Connections
lazy from .worker.state import Shared, Worker


def run_worker(
    options: ServerOptions,
    listeners: dict[str, socket.socket],
    shared: Shared,
    supervisor: Pipe,
) -> None:
    log_to_stderr()
    try:
        uvloop.run(_serve(Worker(options, shared), listeners, supervisor))
    except (NightkvError, OSError) as error:
        supervisor.send(str(error))
        sys.exit(1)


async def _serve(worker: Worker, listeners: dict[str, socket.socket], supervisor: Pipe) -> None:
    service = Service(worker)
    connections = Connections(worker)
    flask = FlaskThreads(app_for(lambda: service), worker.options.uses_tls)
    protocols: dict[str, partial[Any]] = {
        "http": partial(HttpConnection, connections, service, Framer(), flask),
        "redis": partial(RedisConnection, connections, worker),
    }
    acceptors = [
        Acceptor(listener, protocols[scheme], worker.options)
        for scheme, listener in listeners.items()
    ]
    keep_tidy(service, threading.Event())
    gc.freeze()

    stopped = asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, stopped.set)
    for acceptor in acceptors:
        await acceptor.start()
    loop.add_reader(supervisor, _answer_ping, supervisor, stopped)
    await stopped.wait()

    loop.remove_reader(supervisor)
    for acceptor in acceptors:
        acceptor.stop()
    connections.stop()
    with suppress(TimeoutError):
        async with asyncio.timeout(DRAIN_SECONDS):
            for acceptor in acceptors:
                await acceptor.finish()
            await connections.wait_closed()
    worker.meters.flush()


def _answer_ping(supervisor: Pipe, stopped: asyncio.Event) -> None:
    """The event loop itself answers, so an answer shows that requests get theirs too."""
    try:
        supervisor.send(supervisor.recv())
    except EOFError, OSError:  # without its follower a worker would serve on, frozen in time
        stopped.set()
