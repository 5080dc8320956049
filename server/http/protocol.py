"""The fast path: uvicorn's HTTP protocol, with requests for data answered before ASGI.

Flask costs over 100 microseconds a request, and a lookup about one. From `data_received`, a GET
that the `Bypass` knows joins a batch, which `Service.respond` answers at the end of the loop's
turn. All else is parsed and goes to `_handle`. That answers requests for data itself, and hands
the others to Flask, whole and one at a time, which keeps pipelined replies in order.
"""

import asyncio
import re
import resource
from functools import partial
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..queries import status
from .batches import Batches
from .bypass import Bypass
from .outbox import Outbox, Transfer
from .replies import Head, Later, Problem, Reply, probe_reply
from .requests import Collector, Request
from .service import Service
from .sockets import Backlog, in_the_kernel

_FOR_DATA = re.compile(rb"/v1/[^/?]++/").match
_PROBES = (b"/healthz", b"/readyz")  # answered here, where they wait for no thread
_TICK = 0.5
_LINGER = 2  # seconds to let a refused client finish sending, or it may never read the refusal
_MOST_QUEUED = 20_000
_SPARE_DESCRIPTORS = 64  # that connections may not take, so that a swap can open its files


class _Worker:
    """What one process's connections share."""

    def __init__(self, first: "FastProtocol") -> None:
        service, descriptors = first.app.service, resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        protocol = partial(FastProtocol, first.config, first.server_state, first.app_state)
        self.batches, self.outbox = Batches(service), Outbox()
        self.backlog = Backlog(first.app.listener, protocol, first.config.ssl)
        self.most_connections = min(
            service.options.max_connections, max(descriptors // 2, descriptors - _SPARE_DESCRIPTORS)
        )


class FastProtocol(HttpToolsProtocol):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._service: Service = self.app.service
        self._worker = self.app.worker = self.app.worker or _Worker(self)
        self._batches = self._worker.batches
        self._transfer: Transfer | None = None
        self._turn = 0  # the last in which it had a request in a batch
        self._collector = Collector()
        self._bypass = Bypass()
        self._handed_on = self._refused = self._stopping = False
        self._answered = 0
        self._stalled_since = 0.0
        self._stalled_at: object = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.write = transport.write
        self._worker.backlog.look_soon()
        self._watch()
        if len(self.connections) > self._worker.most_connections:
            self._refuse(Problem(503, "the server has too many connections", ("retry-after", "1")))
            transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._batches.answer()  # a transport takes no more writes after this
        self._timer.cancel()
        self._worker.outbox.resumed(self.transport)
        self._end_transfer()
        self._collector.close()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        batches = self._batches
        if self._turn == batches.turn:
            batches.answer()  # replies go in order
        if plain := self._bypass.take(data):
            address, subject, query, _ = plain
            subjects, connections = batches.of(address, query)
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
        self._worker.outbox.paused(self.transport)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._worker.outbox.resumed(self.transport)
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
        self._worker.backlog.close()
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
            self._transfer = Transfer(self._worker.outbox, self, reply, head_only, last)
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
            self._worker.outbox.release(self._transfer)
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
        if method in (b"GET", b"HEAD") and (path := target.partition(b"?")[0]) in _PROBES:
            is_ready = path == b"/readyz"
            reply = probe_reply(status.why_not_ready(self._service.view) if is_ready else None)
        elif _FOR_DATA(target):
            facts = (
                headers.get(b"authorization", b""),
                headers.get(b"host", b""),
                headers.get(b"user-agent", b""),
            )
            problem = self._service.guard.objection(*facts)
            posted = body if method == b"POST" else None
            reply = (
                problem.reply()
                if problem
                else self._service.answer(method, target, posted, headers.get(b"if-none-match"))
            )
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
        self.loop.call_later(_LINGER, self.transport.close)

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
        """End a connection that makes no progress. A timer for each request would cost too much."""
        self._timer = self.loop.call_later(_TICK, self._watch)
        self._batches.date = b"".join(
            b"%b: %b\r\n" % header for header in self.server_state.default_headers
        )
        transfer, unfinished = self._transfer, self._collector.unfinished
        unsent = self.transport.get_write_buffer_size(), in_the_kernel(self.transport)
        progress = self._answered, self._turn, transfer and transfer.sent, unsent, unfinished
        if progress != self._stalled_at or (transfer and transfer.is_queued):
            self._stalled_since, self._stalled_at = self.loop.time(), progress
        stalled, options = self.loop.time() - self._stalled_since, self._service.options
        if any(unsent) and stalled > options.request_timeout:
            self.transport.abort()
        elif self._is_busy() or self._closing():
            return
        elif unfinished and stalled > options.request_timeout:
            self._refuse(
                Problem(408, f"a request must arrive within {options.request_timeout:g} seconds")
            )
        elif stalled > options.idle_timeout:
            self.transport.close()
