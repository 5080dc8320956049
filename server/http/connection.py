"""A connection that speaks HTTP.

Flask costs over 100 microseconds a request, and a lookup about one. So requests for data and
probes are answered here. The others go to Flask one at a time, which keeps replies in order.
"""

import asyncio
import time
from functools import partial
from typing import Any
from wsgiref.handlers import format_date_time

import cython
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, i64, u64

from ...store.table.buffer import Buffer
from ..worker.connection import Connection, Connections
from ..worker.turns import Turn
from .guard import admit
from .parser import Parser, headers_in
from .replies import PROBES, Head, Problem, Response
from .service import Request, Service, is_for_data, new_request
from .wsgi import FlaskThreads, WholeRequest

_IDLE_TIMEOUT = 75  # seconds; longer than a load balancer's usual 60


@cython.cclass
class Framer:
    """Puts a head before a body. One for each worker."""

    _date: bytes  # which takes longer to spell than a lookup does
    _head: Buffer

    def __init__(self) -> None:
        self._head = Buffer()
        self.keep_date()

    def keep_date(self) -> None:
        now = time.time()
        self._date = f"date: {format_date_time(now)}\r\n".encode()
        asyncio.get_running_loop().call_later(1 - now % 1, self.keep_date)

    @cython.cfunc
    def head(self, head: Head, size: i64, is_last: cython.bint) -> Buffer:
        """It lasts until the next call."""
        out = self._head
        out.size = 0
        out.write(head.wire)
        out.write(self._date)
        if head.status != 304:
            out.write(b"content-length: ")
            out.write_number(size)
            out.write(b"\r\n")
        out.write(b"connection: close\r\n\r\n" if is_last else b"\r\n")
        return out


@cython.cclass
class HttpConnection(Connection):
    _service: Service
    _framer: Framer
    _flask: FlaskThreads
    _parser: Parser
    _admitted: bytes | None  # the headers that last let a request in
    _caller: Any
    _least_release: i64
    # Of the request that has been taken from the parser.
    _request: Request | None  # if it is for data
    _is_head: cython.bint
    _from_flask: asyncio.Future[Response] | None

    def __init__(
        self, connections: Connections, service: Service, framer: Framer, flask: FlaskThreads
    ) -> None:
        super().__init__(connections, "http")
        self._service = service
        self._framer = framer
        self._flask = flask
        self._parser = Parser()

    def connection_lost(self, error: Exception | None) -> None:
        if self._from_flask is not None:
            self._from_flask.cancel()
        self.drop_input()
        super().connection_lost(error)

    @cython.cfunc
    def receive(self, data: bytes) -> None:
        self._parser.add(data)
        self._parser.parse()

    @cython.cfunc
    def has_requests(self) -> cython.bint:
        return self._request is not None or self._has_next()

    @cython.cfunc
    def is_within_request(self) -> cython.bint:
        return self._parser.size > 0

    @cython.cfunc
    def input_bytes(self) -> i64:
        return self._parser.held_bytes()

    def drop_input(self) -> None:
        self._parser = Parser()
        self._request = None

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

    @cython.cfunc
    def look_ahead(self, turn: Turn) -> None:
        parser = self._parser
        if self._request is not None or not (parser.is_whole() and self.is_free()):
            return
        target, size = parser.target()
        if not is_for_data(target, size):
            return
        problem = self._admit()
        if problem is not None:
            self._send_response(problem.reply(), self._take())
            return
        request = new_request(self._caller, self._least_release, parser.method, self.due_since)
        if parser.method == b"POST":
            request.body = parser.body()
        if parser.is_conditional:
            request.etags = parser.headers()[b"if-none-match"]
        self._service.look_ahead(request, target, size, turn.lookahead)
        self._is_head = self._take()
        self._request = request

    @cython.cfunc
    def answer(self, turn: Turn) -> cython.bint:
        request = self._request
        if request is not None:
            if self.is_free():
                self._request = None
                self._answer_data(request, turn)
        elif (self._has_next() or self._parser.awaits_continue) and self.is_free():
            self._answer_other()
        self.settle()
        return (self._has_next() or self._parser.awaits_continue) and self.is_free()

    @cython.cfunc
    def _answer_data(self, request: Request, turn: Turn) -> None:
        body = turn.reply
        head = self._service.write(request, body)
        if head is None:
            self.send_later(partial(self._make_large, request, self._is_head, self._is_last()))
            return
        whole = self._framer.head(head, body.size, self._is_last())
        if not self._is_head:
            whole.copy(body.start, body.size)
        self.send(whole.start, whole.size)

    @cython.cfunc
    def _answer_other(self) -> None:
        parser = self._parser
        if parser.problem is not None:
            self.refuse(self._last(parser.problem))
        elif not parser.is_whole():
            parser.awaits_continue = False
            self.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        else:
            target, size = parser.target()
            if not is_for_data(target, size):  # else it has yet to be looked ahead
                self._answer_page()

    def _answer_page(self) -> None:
        parser = self._parser
        target = parser.copy_of_target()
        path, _, query = target.partition(b"?")
        if path in PROBES and parser.method in (b"GET", b"HEAD"):  # here, it waits for no thread
            self._send_response(self._service.probe(path, query), self._take())
            return
        request = WholeRequest(parser.method, target, parser.headers(), parser.body())
        self._from_flask = self._flask.submit(request)
        self._from_flask.add_done_callback(partial(self._on_reply_from_flask, self._take()))

    def _on_reply_from_flask(self, is_head: bool, future: asyncio.Future[Response]) -> None:
        self._from_flask = None
        if not self.transport.is_closing():
            self._send_response(future.result(), is_head)
            self.wake()

    @cython.cfunc
    def _admit(self) -> Any:
        """Give a `Problem`, or None. A client mostly sends the same headers each time."""
        lines = self._parser.admission
        if self._admitted is None or not _is_same(self._admitted, lines.start, lines.size):
            asker = admit(self._service.worker, headers_in(lines.copy_of_all()).get)
            if isinstance(asker, Problem):
                return asker
            self._caller, self._least_release = asker
            self._admitted = lines.copy_of_all()
        return None

    @cython.cfunc
    def _take(self) -> cython.bint:
        """Finish with the parser's request, and say whether it was a HEAD."""
        parser = self._parser
        is_head, keeps_alive = parser.method == b"HEAD", parser.keeps_alive
        parser.finish()
        self.answered += 1
        if not keeps_alive or (self.is_stopping and not self._has_next()):
            self.takes_input = False
            self._parser = Parser()
        return is_head

    @cython.cfunc
    def _has_next(self) -> cython.bint:
        return self._parser.is_whole() or self._parser.problem is not None

    @cython.cfunc
    def _is_last(self) -> cython.bint:
        """Once no more input is taken and no request waits, a reply says that it is the last."""
        return not (self.takes_input or self._has_next())

    def _send_response(self, response: Response, is_head: bool) -> None:
        self.write(b"".join(self._framed(response, is_head, self._is_last())))

    def _last(self, problem: Problem) -> bytes:
        return b"".join(self._framed(problem.reply(), False, True))

    def _framed(self, response: Response, is_head: bool, is_last: bool) -> tuple[bytes, bytes]:
        head, body = response
        return self._framer.head(head, len(body), is_last).take(), b"" if is_head else body

    def _make_large(
        self, request: Request, is_head: bool, is_last: bool, again: bool = False
    ) -> tuple[bytes, bytes]:
        return self._framed(self._service.respond(request, again), is_head, is_last)


@cython.cfunc
def _is_same(known: bytes, text: Bytes, size: i64) -> cython.bint:
    """Its time tells nothing of a token, as a proxy may carry several callers on one connection."""
    if size != len(known):
        return False
    ours: Bytes = known
    difference: u64 = 0
    for at in range(0, size - 7, 8):
        difference |= raw.word(ours + at) ^ raw.word(text + at)
    for at in range(size - size % 8, size):
        difference |= ours[at] ^ text[at]
    return not difference
