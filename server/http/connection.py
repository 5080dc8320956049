"""A connection that speaks HTTP.

Flask costs over 100 microseconds a request, and a lookup about one. So a GET that the `Bypass`
knows joins a batch, which `Service.respond` answers at the end of the loop's turn. All else is
parsed and goes to `_handle`. That answers probes and requests for data itself, and hands the others
to Flask one at a time, which keeps pipelined replies in order.
"""

import asyncio
import re
from functools import partial

import cython
from cython.cimports.nightkv.store.table.raw import i64

from ..worker.connection import Connection, Connections
from ..worker.outbox import Later
from .batches import Batches
from .bypass import Bypass
from .guard import Asker, admit
from .replies import PROBES, Head, Problem, Reply
from .requests import Collector, Request
from .service import Service
from .wsgi import FlaskThreads

_FOR_DATA = re.compile(rb"/v1/[^/?]++/").match
_IDLE_TIMEOUT = 75  # seconds; longer than a load balancer's usual 60


@cython.cclass
class HttpConnection(Connection):
    _service: Service
    _batches: Batches
    _flask: FlaskThreads
    _collector: Collector
    _bypass: Bypass
    _asker: Asker  # of the last request that was admitted, and so of any in the bypass
    _turn: i64  # the last in which it had a request in a batch
    _from_flask: asyncio.Future[Reply] | None

    def __init__(
        self, connections: Connections, service: Service, batches: Batches, flask: FlaskThreads
    ) -> None:
        super().__init__(connections)
        self._service = service
        self._batches = batches
        self._flask = flask
        self._collector = Collector()
        self._bypass = Bypass()

    def connection_lost(self, error: Exception | None) -> None:
        self._leave_batch()  # a transport takes no more writes after this
        if self._from_flask is not None:
            self._from_flask.cancel()
        self.drop_input()
        super().connection_lost(error)

    @cython.cfunc
    def receive(self, data: bytes) -> None:
        self._leave_batch()
        if self.is_paused or self.is_stopping or self.is_busy():
            self._bypass.close()
        plain = self._bypass.take(data)
        if plain is None:
            self._parse(data)
            return
        address, subject, query, _ = plain
        subjects, connections = self._batches.of(self._asker, address, query)
        subjects.append(subject)
        connections.append(self)
        self._turn = self._batches.turn
        self.answered += 1

    @cython.cfunc
    def wake(self) -> None:
        self._leave_batch()
        self._answer_waiting()

    @cython.cfunc
    def has_requests(self) -> cython.bint:
        return bool(self._collector.ready)

    @cython.cfunc
    def is_within_request(self) -> cython.bint:
        return self._collector.unfinished

    @cython.cfunc
    def input_bytes(self) -> i64:
        return self._collector.size

    def drop_input(self) -> None:
        self._collector.close()

    @cython.cfunc
    def is_busy(self) -> cython.bint:
        return self._from_flask is not None or self.is_sending()

    def idle_timeout(self) -> float:
        return self.options.idle_timeout or _IDLE_TIMEOUT

    def too_many_connections(self) -> bytes:
        return self._last(Problem(503, "the server has too many connections", ("retry-after", "1")))

    def too_much_input(self) -> bytes:
        return self._last(Problem(503, "the server holds too many requests", ("retry-after", "1")))

    def too_slow(self) -> bytes:
        seconds = self.options.request_timeout
        return self._last(Problem(408, f"a request must arrive within {seconds:g} seconds"))

    def send(self, reply: Reply | Later[Head], head_only: bool = False) -> None:
        """Once no more input is taken and no request waits, the reply says that it is the last."""
        is_last = not (self.takes_input or self.has_requests())
        if isinstance(reply, tuple):
            head, body = self._framed(reply, head_only, is_last)
            self.write(head + body)
        else:
            self.send_later(partial(self._framed_later, reply, head_only, is_last))

    @cython.cfunc
    def _leave_batch(self) -> None:
        """Have a request in a batch answered now, as replies go in order."""
        if self._turn == self._batches.turn:
            self._batches.answer()

    @cython.cfunc
    def _parse(self, data: bytes) -> None:
        collector = self._collector
        was_idle = not (collector.ready or collector.unfinished)
        collector.feed(data)
        is_alone = was_idle and len(collector.ready) == 1 and not collector.unfinished
        may_bypass = is_alone and _may_bypass_after(collector.ready[0])
        status = self._answer_waiting()
        if may_bypass and status in (200, 404):
            self._bypass.open()

    @cython.cfunc
    def _answer_waiting(self) -> int | None:
        """Answer while the client keeps up. Return the status of the last reply, if it is known."""
        collector, status = self._collector, None
        while collector.ready and self.is_free():
            request = collector.ready.popleft()
            self.answered += 1
            if isinstance(request, Problem):
                self.refuse(self._last(request))
            else:
                status = self._handle(request)
        if collector.awaits_continue and self.is_free():
            collector.awaits_continue = False
            self.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self.settle()
        return status

    @cython.cfunc
    def _handle(self, request: Request) -> int | None:
        if not request.keep_alive or (self.is_stopping and not self.has_requests()):
            self.takes_input = False
            self._collector.ready.clear()
            self._collector.awaits_continue = False
        head_only = request.method == b"HEAD"
        reply = self._own_reply(request)
        if reply is None:
            self._from_flask = self._flask.submit(request)
            self._from_flask.add_done_callback(partial(self._on_reply_from_flask, head_only))
            return None
        self.send(reply, head_only)
        return reply[0].status if isinstance(reply, tuple) else None

    @cython.cfunc
    def _own_reply(self, request: Request) -> Reply | Later[Head] | None:
        method, target, headers, body, _ = request
        if _FOR_DATA(target):
            admitted = admit(self._service.worker, headers.get)
            if isinstance(admitted, Problem):
                return admitted.reply()
            self._asker = admitted
            posted = body if method == b"POST" else None
            etags = headers.get(b"if-none-match")
            return self._service.answer(admitted, method, target, posted, etags)
        path, _, query = target.partition(b"?")
        if path in PROBES and method in (b"GET", b"HEAD"):  # here, a probe waits for no thread
            return self._service.probe(path, query)
        return None

    def _on_reply_from_flask(self, head_only: bool, future: asyncio.Future[Reply]) -> None:
        self._from_flask = None
        if not self.transport.is_closing():
            self.send(future.result(), head_only)
            self.wake()

    def _last(self, problem: Problem) -> bytes:
        return b"".join(self._framed(problem.reply(), False, True))

    @cython.cfunc
    def _framed(
        self, reply: Reply, head_only: cython.bint, is_last: cython.bint
    ) -> tuple[bytes, bytes]:
        head, body = reply
        length = b"" if head.status == 304 else b"content-length: %d\r\n" % len(body)
        ending = b"connection: close\r\n\r\n" if is_last else b"\r\n"
        return b"".join((head.wire, self._batches.date, length, ending)), b"" if head_only else body

    def _framed_later(
        self, later: Later[Head], head_only: bool, is_last: bool, again: bool = False
    ) -> tuple[bytes, bytes]:
        return self._framed(later(again=again), head_only, is_last)


def _may_bypass_after(request: Request | Problem) -> bool:
    return (
        isinstance(request, Request)
        and _FOR_DATA(request.target) is not None
        and b"if-none-match" not in request.headers
    )
