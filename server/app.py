"""A worker process as uvicorn sees it: an ASGI app, and the protocol of each new connection."""

import asyncio
import gc
import multiprocessing
import os
import signal
import socket
import sys
import threading
from functools import partial
from typing import Any

from a2wsgi import WSGIMiddleware

from .http.batches import Batches
from .http.protocol import FastProtocol
from .http.service import Service
from .options import ServerOptions
from .redis.protocol import Inbox, RedisProtocol
from .swap.in_process import keep_tidy
from .swap.shared import SharedDocument
from .worker.connections import most_connections
from .worker.outbox import Outbox
from .worker.sockets import Backlog
from .worker.state import Worker


class App:
    def __init__(
        self, options: ServerOptions, listeners: list[socket.socket], *shared: SharedDocument
    ) -> None:
        """The first listener is HTTP's, and any second is Redis's."""
        from .http.flask_app import app_for

        self._worker = Worker(options, *shared)
        self._service = Service(self._worker)
        self._batches, self._outbox, self._inbox = Batches(self._service), Outbox(), Inbox()
        self._backlogs = {listener.getsockname()[1]: Backlog(listener) for listener in listeners}
        self._http_port = listeners[0].getsockname()[1]
        self._most_connections = most_connections(options)
        keep_tidy(self._service, threading.Event())
        threading.Thread(target=_exit_with_supervisor, daemon=True).start()
        flask: Any = app_for(lambda: self._service)
        # Pages have a thread of their own, so that no status or scrape waits behind them.
        self._pages, self._others = WSGIMiddleware(flask, 1), WSGIMiddleware(flask, 2)
        sys.setswitchinterval(0.0002)  # those threads must hand the interpreter back promptly
        gc.freeze()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await (self._pages if scope["path"] == "/" else self._others)(scope, receive, send)

    def connect(self, transport: asyncio.Transport, of_uvicorn: dict[str, Any]) -> None:
        port = (transport.get_extra_info("sockname") or (None, None))[1]
        if port not in self._backlogs:  # the client has gone already
            return transport.abort()
        connections = of_uvicorn["server_state"].connections
        protocol: Any = (
            FastProtocol(self._service, self._batches, self._outbox, **of_uvicorn)
            if port == self._http_port
            else RedisProtocol(self._worker, self._inbox, self._outbox, connections)
        )
        transport.set_protocol(protocol)
        protocol.connection_made(transport)
        self._backlogs[port].look_soon(partial(Accepted, **of_uvicorn), of_uvicorn["config"].ssl)
        if len(connections) > self._most_connections:
            protocol.turn_away()
        return None

    def stop_accepting(self) -> None:
        for backlog in self._backlogs.values():
            backlog.close()


class Accepted(asyncio.Protocol):
    """uvicorn has one protocol for all its ports. This one hands over to that of the port."""

    def __init__(self, **of_uvicorn: Any) -> None:
        self._of_uvicorn = of_uvicorn

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._of_uvicorn["config"].loaded_app.connect(transport, self._of_uvicorn)


def _exit_with_supervisor() -> None:
    """Without its follower a worker would serve on, frozen in time."""
    supervisor = multiprocessing.parent_process()
    assert supervisor
    supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)
