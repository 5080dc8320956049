"""GETs that arrive in one turn of the event loop, answered together.

Those of one route share its routing and metering, and their lookups wait for memory side by side.
"""

import asyncio
import time
from wsgiref.handlers import format_date_time

from .guard import Asker
from .service import Service
lazy from .connection import HttpConnection

type Batch = tuple[list[bytes], list[HttpConnection]]


class Batches:
    """One for each worker. It adds no wait: a turn ends when no more input is ready."""

    def __init__(self, service: Service) -> None:
        self._respond = service.respond
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[tuple[Asker, bytes, bytes], Batch] = {}
        self.turn = 1
        self._keep_date()

    def of(self, asker: Asker, address: bytes, query: bytes) -> Batch:
        """Where to add a request's subject, and its connection."""
        batch = self._waiting.get((asker, address, query))
        if batch is None:
            if not self._waiting:
                self._loop.call_soon(self.answer)
            batch = self._waiting[asker, address, query] = [], []
        return batch

    def answer(self) -> None:
        waiting, self._waiting = self._waiting, {}
        self.turn += 1
        form = b"%b" + self.date + b"content-length: %d\r\n\r\n%b"
        for (asker, address, query), (subjects, connections) in waiting.items():
            replies = self._respond(asker, b"GET", address, subjects, query, None, None)
            for connection, reply in zip(connections, replies, strict=True):
                if type(reply) is tuple:
                    head, body = reply
                    connection.write(form % (head.wire, len(body), body))
                else:
                    connection.send(reply)

    def _keep_date(self) -> None:
        """Every reply has this header, which takes longer to spell than a lookup does."""
        now = time.time()
        self.date = f"date: {format_date_time(now)}\r\n".encode()
        self._loop.call_later(1 - now % 1, self._keep_date)
