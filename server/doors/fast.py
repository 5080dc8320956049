"""The fast door: uvicorn's HTTP protocol, with requests for data answered before ASGI.

Flask costs over 100 microseconds a request, and a lookup about one. Whatever is not a lookup is
handed on to uvicorn and Flask, whole and one at a time, which keeps pipelined replies in order.
"""

import asyncio
import re
from hmac import compare_digest
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..api.replies import Problem, Reply
from ..api.service import TARGET, Service
from .batches import batches_of
from .requests import Collector, Request

# A scan is slow, so it goes to a thread, by way of Flask.
_FOR_DATA = re.compile(rb"/v1/[^/?]++/(?!scan)").match
_PLAIN_GET = re.compile(rb"GET " + TARGET + rb" HTTP/1\.1(\r\n.*)", re.DOTALL).match
# Headers that differ from request to request, and bear on no reply.
_TRACING = re.compile(
    rb"\r\n(?<!\n\r\n)(?i:x-[\w-]++|traceparent|tracestate|baggage|b3|sentry-trace|cookie)"
    rb":[ -~]*+(?=\r\n)"
)
_PLAIN_BYTES = 16 << 10  # a request this short is within every limit
_TICK = 0.5
_LINGER = 2  # seconds to let a refused client finish sending, or it may never read the refusal
_MOST_QUEUED = 20_000


class FastProtocol(HttpToolsProtocol):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._service: Service = self.app.service
        self._batches = batches_of(self._service)
        self._turn = 0  # the last in which it had a request in a batch
        self._collector = Collector()
        # A client on a kept connection mostly sends the same headers each time. Once those of a
        # GET have been parsed and admitted, the same bytes need neither again. Empty while busy.
        self._admitted = b""
        self._handed_on = self._refused = self._stopping = False
        self._answered = 0
        self._stalled_since = 0.0
        self._stalled_at: object = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._write = transport.write
        self._watch()
        if len(self.connections) > self._service.options.max_connections:
            self._refuse(Problem(503, "the server has too many connections", b"retry-after: 1\r\n"))
            transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._batches.answer()  # a transport takes no more writes after this
        self._timer.cancel()
        self._collector.close()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        batches, headers = self._batches, b""
        if self._turn == batches.turn:
            batches.answer()  # replies go in order
        if len(data) < _PLAIN_BYTES and data.isascii() and (plain := _PLAIN_GET(data)):
            address, subject, query, headers = plain.groups()
            if compare_digest(headers, self._admitted) or compare_digest(
                headers := _TRACING.sub(b"", headers), self._admitted
            ):
                if subject:
                    subjects, writes = batches.of(address, query)
                    subjects.append(subject)
                    writes.append(self._write)
                    self._turn = batches.turn
                    return
                if not address.endswith(b"/scan"):
                    (reply,) = self._service.respond(b"GET", address, [b""], query, None, None)
                    self._send(reply, keep_alive=True)
                    return
        if not self._refused:
            self._parse(data, headers)

    def eof_received(self) -> bool:  # type: ignore[override]
        """A client that has finished sending may still be waiting for replies."""
        self._batches.answer()
        waiting = bool(self._handed_on or self._collector.ready) and self.scheme == "http"
        self._stopping = True
        return waiting

    def pause_writing(self) -> None:
        self._admitted = b""
        super().pause_writing()

    def resume_writing(self) -> None:
        super().resume_writing()
        self.loop.call_soon(self._drain)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._unset_keepalive_if_required()  # `_watch` keeps the time
        self._handed_on = False
        self._answered += 1
        self._drain()

    def shutdown(self) -> None:
        self._batches.answer()
        self._stopping, self._admitted = True, b""
        if not self._handed_on:
            self._drain()

    def _parse(self, data: bytes, headers: bytes) -> None:
        collector, self._admitted = self._collector, b""
        was_idle = self._is_idle()
        collector.feed(data)
        request = collector.ready[0] if len(collector.ready) == 1 else None
        head = self._drain()
        if (
            was_idle
            and isinstance(request, Request)
            and head.startswith((b"HTTP/1.1 200", b"HTTP/1.1 404"))
            and request.keep_alive
            and headers.partition(b"\r\n\r\n")[1:] == (b"\r\n\r\n", b"")  # nothing follows them
            and b"if-none-match" not in request.headers
            and self._is_idle()
        ):
            self._admitted = headers

    def _drain(self) -> bytes:
        """Answer queued requests while the client keeps up. Return the last reply's head."""
        collector, head = self._collector, b""
        while collector.ready and not (
            self._handed_on or self.flow.write_paused or self._closing()
        ):
            request = collector.ready.popleft()
            if isinstance(request, Problem):
                self._refuse(request)
            else:
                head = self._handle(request)
        if self._closing():
            return head
        if len(collector.ready) > _MOST_QUEUED:
            self.transport.abort()
        elif collector.ready:
            self.flow.pause_reading()
        elif self._stopping and not (self._handed_on or collector.unfinished):
            self.transport.close()
        else:
            self.flow.resume_reading()
            if collector.awaits_continue and not self._handed_on:
                collector.awaits_continue = False
                self._write(b"HTTP/1.1 100 Continue\r\n\r\n")
        return head

    def _handle(self, request: Request) -> bytes:
        method, target, headers, body, keep_alive = request
        keep_alive = keep_alive and not (self._stopping and not self._collector.ready)
        reply: Reply | None = None
        if _FOR_DATA(target):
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
            return b""
        self._send(reply, with_body=method != b"HEAD", keep_alive=keep_alive)
        if not keep_alive:
            self.transport.close()
        return reply[0]

    def _send(self, reply: Reply, *, with_body: bool = True, keep_alive: bool) -> None:
        head, body = reply
        self._answered += 1
        length = b"" if head.startswith(b"HTTP/1.1 304") else b"content-length: %d\r\n" % len(body)
        ending = b"\r\n" if keep_alive else b"connection: close\r\n\r\n"
        self._write(b"".join((head, self._batches.date, length, ending, body * with_body)))

    def _refuse(self, problem: Problem) -> None:
        self._refused = True
        self._send(problem.reply(), keep_alive=False)
        self.flow.resume_reading()
        if self.transport.can_write_eof():
            self.transport.write_eof()
        self.loop.call_later(_LINGER, self.transport.close)

    def _is_idle(self) -> bool:
        collector = self._collector
        return not (
            collector.ready
            or collector.unfinished
            or self._handed_on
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
        unsent, unfinished = self.transport.get_write_buffer_size(), self._collector.unfinished
        progress = self._answered, self._turn, unsent, unfinished
        if progress != self._stalled_at:
            self._stalled_since, self._stalled_at = self.loop.time(), progress
        stalled, options = self.loop.time() - self._stalled_since, self._service.options
        if unsent and stalled > options.request_timeout:
            self.transport.abort()
        elif self._handed_on or self._closing():
            return
        elif unfinished and stalled > options.request_timeout:
            self._refuse(
                Problem(408, f"a request must arrive within {options.request_timeout:g} seconds")
            )
        elif stalled > options.idle_timeout:
            self.transport.close()
