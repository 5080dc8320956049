"""A connection that speaks Redis's protocol."""

import asyncio
import socket
from contextlib import suppress

import cython
from cython.cimports.nightkv.store.table.raw import i64

from ..options import ServerOptions
from ..worker.connection import Connection, Connections
from ..worker.state import Worker
from ..worker.turns import Turn
from .parser import Parser
from .replies import Refusal
from .session import Session

_MOST_UNREAD = cython.declare(i64, 64 << 20)  # of one pipeline
_AT_ONCE = cython.declare(i64, 256)  # commands
_ENOUGH = cython.declare(i64, 64 << 10)  # bytes of replies, after which it may have to wait


@cython.cclass
class RedisConnection(Connection):
    _session: Session
    _parser: Parser
    _has_quit: cython.bint

    def __init__(self, connections: Connections, worker: Worker) -> None:
        super().__init__(connections, "redis")
        self._parser = Parser()
        self._session = Session(worker)

    def connection_made(self, transport: asyncio.Transport) -> None:
        with suppress(OSError):  # an idle client may stay for good, so a dead one must be found
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        super().connection_made(transport)

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self.drop_input()

    @cython.cfunc
    def receive(self, data: bytes) -> None:
        self._parser.add(data)

    @cython.cfunc
    def has_requests(self) -> cython.bint:
        return self._parser.has_more() and not self._has_quit

    @cython.cfunc
    def is_within_request(self) -> cython.bint:
        return self._parser.size > 0 or self._session.queued is not None

    @cython.cfunc
    def input_bytes(self) -> i64:
        queued = self._session.queued
        return self._parser.size + (0 if queued is None else len(queued))

    def drop_input(self) -> None:
        self._parser = Parser()
        self._session.queued = None

    @cython.cfunc
    def may_read_ahead(self) -> cython.bint:
        """Clients send a whole pipeline before they read, and would otherwise deadlock."""
        return self.takes_input and self._parser.size < _MOST_UNREAD

    def idle_timeout(self) -> float | None:
        """Redis keeps idle clients, and some treat a closed connection as fatal."""
        options: ServerOptions = self.options
        if self._session.peer.caller:
            return options.idle_timeout
        return options.idle_timeout or options.request_timeout

    def too_many_connections(self) -> bytes:
        return Refusal("ERR max number of clients reached").encode()

    def too_much_input(self) -> bytes:
        return Refusal("LIMIT the server holds too many unfinished commands").encode()

    def too_slow(self) -> bytes:
        seconds = self.options.request_timeout
        return Refusal(f"LIMIT a command must arrive within {seconds:g} seconds").encode()

    def watch(self) -> None:
        super().watch()
        caller = self._session.peer.caller
        if caller and caller.is_revoked:
            self.close()  # the client connects again, with whatever token it has by now

    @cython.cfunc
    def look_ahead(self, turn: Turn) -> None:
        parser = self._parser
        if not (self.has_requests() and self.is_free()):
            parser.finish(0)
        elif self.is_back_from_disk:
            parser.parse(parser.count)  # as more may have come, their words may have moved
        else:
            parser.parse(_AT_ONCE)
            for number in range(parser.count):
                self._session.look_ahead(turn, parser.command(number))

    @cython.cfunc
    def answer(self, turn: Turn) -> cython.bint:
        parser, session, reply = self._parser, self._session, turn.reply
        session.started = self.due_since
        done: i64 = 0
        can_go_on: cython.bint = parser.count > 0 and self.is_free()
        while can_go_on:
            reply.size = 0
            while can_go_on and reply.size < _ENOUGH:
                self._has_quit = not session.answer(turn, parser.command(done))
                done += 1
                can_go_on = done < parser.count and session.later is None and not self._has_quit
            session.end()
            self.send(reply.start, reply.size)
            can_go_on = can_go_on and self.is_free()
        session.end()
        parser.finish(done)
        self.answered += done

        if session.later is not None:
            self.send_later(session.later)
            session.later = None
        if self._has_quit:
            self.takes_input = False
        elif parser.fault is not None and self.is_free():
            self._refuse_malformed(parser.fault)
        self.settle()
        return self.has_requests() and self.is_free()

    def _refuse_malformed(self, fault: str) -> None:
        if fault:
            self.refuse(Refusal(f"ERR Protocol error: {fault}").encode())
        else:  # it is HTTP, which a web page may have sent
            self.refuse(b"")
