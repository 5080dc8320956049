"""The fast path: uvicorn's HTTP protocol, with requests for data answered before ASGI.

Flask costs over 100 microseconds a request, and a lookup about one. From `data_received`, a GET
that the `Bypass` knows joins a batch, which `Service.respond` answers at the end of the loop's
turn. All else is parsed and goes to `_handle`. That answers requests for data itself, and hands
the others to Flask, whole and one at a time, which keeps pipelined replies in order.
"""

import asyncio
import re
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..worker.connections import LINGER, TICK, Stall
from ..worker.outbox import Later, Outbox, Transfer
from .batches import Batches
from .bypass import Bypass
from .guard import Asker, admit
from .replies import PROBES, Head, Problem, Reply, probe_reply
from .requests import Collector, Request
from .service import Service

_FOR_DATA = re.compile(rb"/v1/[^/?]++/").match
_IDLE_TIMEOUT = 75  # seconds; longer than a load balancer's usual 60
_MOST_QUEUED = 20_000


class FastProtocol(HttpToolsProtocol):
    def __init__(
        self, service: Service, batches: Batches, outbox: Outbox, **of_uvicorn: Any
    ) -> None:
        super().__init__(**of_uvicorn)
        self._service, self._batches, self._outbox = service, batches, outbox
        self._options = service.worker.options
        self._asker: Asker  # of the last request that was admitted, and so of any in the bypass
        self._transfer: Transfer | None = None
        self._turn = 0  # the last in which it had a request in a batch
        self._collector = Collector()
        self._bypass = Bypass()
        self._handed_on = self._refused = self._stopping = False
        self._answered = 0

    @property
    def is_paused(self) -> bool:
        return self.flow.write_paused

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.write = transport.write
        self._stall = Stall(transport, self._options.request_timeout)
        self._watch()

    def turn_away(self) -> None:
        self._refuse(Problem(503, "the server has too many connections", ("retry-after", "1")))
        self.transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._batches.answer()  # a transport takes no more writes after this
        self._timer.cancel()
        self._outbox.resumed(self.transport)
        self._end_transfer()
        self._collector.close()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        batches = self._batches
        if self._turn == batches.turn:
            batches.answer()  # replies go in order
        if plain := self._bypass.take(data):
            address, subject, query, _ = plain
            subjects, connections = batches.of(self._asker, address, query)
            subjects.append(subject)
            connections.append(self)
            self._turn = batches.turn
        elif not self._refused:
            self._parse(data)

    def eof_received(self) -> bool:  # type: ignore[override]
        """A client that has finished sending may still be waiting for replies."""
        self._batches.answer()
        waiting = bool(self._is_busy() or self._collector.ready) and self.scheme == "http"
        self._stopping = True
        return waiting

    def pause_writing(self) -> None:
        self._bypass.close()
        super().pause_writing()
        self._outbox.paused(self.transport)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._outbox.resumed(self.transport)
        self.loop.call_soon(self._resume)

    def on_transfer_complete(self, last: bool) -> None:
        self._end_transfer()
        if last:
            self.transport.close()
        self._drain()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._unset_keepalive_if_required()  # `_watch` keeps the time
        self._handed_on = False
        self._answered += 1
        self._drain()

    def shutdown(self) -> None:
        self._batches.answer()
        self.app.stop_accepting()
        self._bypass.close()
        self._stopping = True
        if not self._is_busy():
            self._drain()

    def send(self, reply: Reply | Later, *, head_only: bool = False, last: bool = False) -> None:
        self._answered += 1
        if isinstance(reply, tuple):
            head, body = reply
            self.write(self.framed(head, len(body), last) + (b"" if head_only else body))
        else:
            self._bypass.close()
            self._transfer = Transfer(self._outbox, self, reply, head_only, last)
            self._transfer.proceed()

    def framed(self, head: Head, size: int, last: bool) -> bytes:
        length = b"" if head.status == 304 else b"content-length: %d\r\n" % size
        ending = b"connection: close\r\n\r\n" if last else b"\r\n"
        return b"".join((head.wire, self._batches.date, length, ending))

    def _resume(self) -> None:
        if self._transfer:
            self._transfer.proceed()
        else:
            self._drain()

    def _end_transfer(self) -> None:
        if self._transfer:
            self._outbox.release(self._transfer)
        self._transfer = None

    def _parse(self, data: bytes) -> None:
        collector = self._collector
        was_idle = self._is_idle()
        collector.feed(data)
        request = collector.ready[0] if len(collector.ready) == 1 else None
        answered = self._drain()
        if (
            was_idle
            and isinstance(request, Request)
            and answered in (200, 404)
            and request.keep_alive
            and _FOR_DATA(request.target)
            and b"if-none-match" not in request.headers
            and self._is_idle()
        ):
            self._bypass.open()

    def _drain(self) -> int | None:
        """Answer queued requests while the client keeps up. Return the last reply's status."""
        collector, answered = self._collector, None
        while collector.ready and not (
            self._is_busy() or self.flow.write_paused or self._closing()
        ):
            request = collector.ready.popleft()
            if isinstance(request, Problem):
                self._refuse(request)
            else:
                answered = self._handle(request)
        if self._closing():
            return answered
        if len(collector.ready) > _MOST_QUEUED:
            self.transport.abort()
        elif collector.ready:
            self.flow.pause_reading()
        elif self._stopping and not (self._is_busy() or collector.unfinished):
            self.transport.close()
        else:
            self.flow.resume_reading()
            if collector.awaits_continue and not self._is_busy():
                collector.awaits_continue = False
                self.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        return answered

    def _handle(self, request: Request) -> int | None:
        method, target, headers, body, keep_alive = request
        keep_alive = keep_alive and not (self._stopping and not self._collector.ready)
        reply: Reply | Later | None = None
        if method in (b"GET", b"HEAD") and (path := target.partition(b"?")[0]) in PROBES:
            # Here, a probe waits for no thread.
            is_ready = path == b"/readyz"
            reply = probe_reply(self._service.why_not_ready() if is_ready else None)
        elif _FOR_DATA(target):
            admitted = admit(self._service.worker, headers.get)
            if isinstance(admitted, Problem):
                reply = admitted.reply()
            else:
                self._asker, etags = admitted, headers.get(b"if-none-match")
                posted = body if method == b"POST" else None
                reply = self._service.answer(admitted, method, target, posted, etags)
        if reply is None:
            self._handed_on = True
            super().data_received(request._replace(keep_alive=keep_alive).encode())
            return None
        self.send(reply, head_only=method == b"HEAD", last=not keep_alive)
        if not isinstance(reply, tuple):
            return None
        if not keep_alive:
            self.transport.close()
        return reply[0].status

    def _refuse(self, problem: Problem) -> None:
        self._refused = True
        self.send(problem.reply(), last=True)
        self.flow.resume_reading()
        if self.transport.can_write_eof():
            self.transport.write_eof()
        self.loop.call_later(LINGER, self.transport.close)

    def _is_busy(self) -> bool:
        return self._handed_on or self._transfer is not None

    def _is_idle(self) -> bool:
        collector = self._collector
        return not (
            collector.ready
            or collector.unfinished
            or self._is_busy()
            or self.flow.write_paused
            or self._stopping
        )

    def _closing(self) -> bool:
        return self._refused or self.transport.is_closing()

    def _watch(self) -> None:
        self._timer = self.loop.call_later(TICK, self._watch)
        self._batches.date = b"".join(
            b"%b: %b\r\n" % header for header in self.server_state.default_headers
        )
        unfinished, patience = self._collector.unfinished, self._options.request_timeout
        stalled = self._stall.seconds((self._answered, self._turn, unfinished), self._transfer)
        if self._is_busy() or self._closing():
            return
        if unfinished and stalled > patience:
            self._refuse(Problem(408, f"a request must arrive within {patience:g} seconds"))
        elif stalled > (self._options.idle_timeout or _IDLE_TIMEOUT):
            self.transport.close()
