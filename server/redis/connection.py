"""A connection that speaks Redis's protocol."""

import asyncio
import socket
from contextlib import suppress
from typing import Any

import cython
from cython.cimports.nightkv.store.table.raw import i64

from ..options import ServerOptions
from ..worker.connection import Connection, Connections
from ..worker.state import Worker
from .parser import Parser
from .replies import Refusal
from .session import Readings, Session, answer_gets

_MOST_UNREAD = cython.declare(i64, 64 << 20)  # of one pipeline
_ROUNDS = cython.declare(i64, 8)  # of replies in one turn of the loop, so that others have theirs


@cython.cclass
class Inbox:
    """A worker's connections that have commands waiting. They are answered as the turn ends."""

    _waiting: list[RedisConnection]
    _soon: Any

    def __init__(self) -> None:
        self._waiting = []
        self._soon = asyncio.get_running_loop().call_soon

    @cython.cfunc
    def add(self, connection: RedisConnection) -> None:
        if not connection.is_due:
            connection.is_due = True
            if not self._waiting:
                self._soon(self.answer)
            self._waiting.append(connection)

    def answer(self) -> None:
        waiting, self._waiting = self._waiting, []
        readings: Readings = {}
        sessions = []
        connection: RedisConnection
        for connection in waiting:
            if connection.take_commands():
                sessions.append(connection.session)
        answer_gets(sessions, readings)
        for connection in waiting:
            connection.answer(readings)


@cython.cclass
class RedisConnection(Connection):
    session: Session
    is_due: cython.bint
    _parser: Parser
    _inbox: Inbox

    def __init__(self, connections: Connections, worker: Worker, inbox: Inbox) -> None:
        super().__init__(connections)
        self._inbox = inbox
        self._parser = Parser()
        self.session = Session(worker)

    def connection_made(self, transport: asyncio.Transport) -> None:
        with suppress(OSError):  # an idle client may stay for good, so a dead one must be found
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        super().connection_made(transport)

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self.drop_input()

    @cython.cfunc
    def receive(self, data: bytes) -> None:
        self._parser.feed(data)
        self._inbox.add(self)

    @cython.cfunc
    def wake(self) -> None:
        self._inbox.add(self)

    @cython.cfunc
    def has_requests(self) -> cython.bint:
        if not self.session.is_through():
            return True
        return self._parser.has_more() and not self.session.peer.has_quit

    @cython.cfunc
    def is_within_request(self) -> cython.bint:
        return self._parser.is_within_command() or self.session.is_within_transaction()

    @cython.cfunc
    def input_bytes(self) -> i64:
        return self._parser.size() + self.session.queued_memory()

    def drop_input(self) -> None:
        self._parser = Parser()
        self.session.drop_commands()

    @cython.cfunc
    def may_read_ahead(self) -> cython.bint:
        """Clients send a whole pipeline before they read, and would otherwise deadlock."""
        return self.takes_input and self._parser.unread < _MOST_UNREAD

    def idle_timeout(self) -> float | None:
        """Redis keeps idle clients, and some treat a closed connection as fatal."""
        options: ServerOptions = self.options
        if self.session.peer.caller:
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
        caller = self.session.peer.caller
        if caller and caller.is_revoked:
            self.close()  # the client connects again, with whatever token it has by now

    @cython.cfunc
    def take_commands(self) -> cython.bint:
        """Say whether there are any that can be answered now."""
        session = self.session
        if not (self.has_requests() and self.is_free()):
            return False
        if session.is_through():
            session.commands, session.done = self._parser.take(), 0
            self.answered += len(session.commands)
        return not session.is_through()

    @cython.cfunc
    def answer(self, readings: Readings) -> None:
        session = self.session
        self.is_due = False
        for _ in range(_ROUNDS):
            if not self.take_commands():
                break
            self.write(session.answer(readings))
            if session.later is not None:
                self.send_later(session.later)
                session.later = None
        else:
            self.wake()
        if session.peer.has_quit:
            self.takes_input = False
        elif self._parser.fault is not None and session.is_through() and self.is_free():
            self._refuse_malformed(self._parser.fault)
        self.settle()

    def _refuse_malformed(self, fault: str) -> None:
        if fault:
            self.refuse(Refusal(f"ERR Protocol error: {fault}").encode())
        else:  # it is HTTP, which a web page may have sent
            self.refuse(b"")
