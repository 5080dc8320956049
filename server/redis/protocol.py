"""One Redis connection: it answers while the client keeps up, and ends one that does not."""

import asyncio
import socket
from contextlib import suppress
from typing import Any

from ..worker.connections import LINGER, TICK, Stall
from ..worker.outbox import Outbox, Transfer
from ..worker.state import Worker
from .parser import Parser
from .replies import Refusal
from .session import Readings, Session, answer_gets

_MOST_UNREAD = 64 << 20
_ROUNDS = 8  # of replies in one turn of the event loop, so that others have theirs


class Inbox:
    """A worker's connections that have commands waiting. They are answered as the turn ends.

    Clients send a whole pipeline before they read. A server that stopped reading as soon as it
    could not write would deadlock with them, so it reads on while few bytes are `unread` in all.
    """

    def __init__(self) -> None:
        self.unread = 0
        self._waiting: list[RedisProtocol] = []
        self._soon = asyncio.get_running_loop().call_soon

    def add(self, connection: "RedisProtocol") -> None:
        if not connection.is_due:
            connection.is_due = True
            if not self._waiting:
                self._soon(self.answer)
            self._waiting.append(connection)

    def answer(self) -> None:
        waiting, self._waiting = self._waiting, []
        readings: Readings = {}
        answer_gets([each.session for each in waiting if each.take_commands()], readings)
        for connection in waiting:
            connection.proceed(readings)


class RedisProtocol:
    """An asyncio protocol, though no subclass of that, so that it can be compiled with types."""

    def __init__(self, worker: Worker, inbox: Inbox, outbox: Outbox, connections: set[Any]) -> None:
        self._options, self._inbox, self._outbox = worker.options, inbox, outbox
        self._connections = connections
        self._loop = asyncio.get_running_loop()
        self._parser, self.session = Parser(), Session(worker)
        self._transfer: Transfer | None = None
        self._answered = self._unread = 0
        self._is_reading = True
        self.is_paused = self._has_ended = self._is_stopping = self.is_due = False

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport, self._write = transport, transport.write
        self._connections.add(self)
        self._stall = Stall(transport, self._options.request_timeout)
        with suppress(OSError):  # an idle client may stay for good, so a dead one must be found
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        self._has_ended = True
        self._timer.cancel()
        self._connections.discard(self)
        self._outbox.resumed(self.transport)
        self._end_transfer()
        self._note_unread(0)

    def data_received(self, data: bytes) -> None:
        if not self._has_ended:
            self._parser.feed(data)
            self._inbox.add(self)

    def eof_received(self) -> bool:
        """A client that has finished sending may still be waiting for replies."""
        self.shutdown()
        return not self.transport.get_extra_info("sslcontext")

    def pause_writing(self) -> None:
        self.is_paused = True
        self._outbox.paused(self.transport)

    def resume_writing(self) -> None:
        self.is_paused = False
        self._outbox.resumed(self.transport)
        self._inbox.add(self)

    def framed(self, head: None, size: int, last: bool) -> bytes:
        return b""

    def on_transfer_complete(self, last: bool) -> None:
        self._end_transfer()
        self._inbox.add(self)

    def shutdown(self) -> None:
        self._is_stopping = True
        self._inbox.add(self)

    def turn_away(self) -> None:
        self._end("ERR max number of clients reached")
        self.transport.close()

    def take_commands(self) -> bool:
        """Say whether there are any that can be answered now."""
        session, parser = self.session, self._parser
        if self.is_paused or self._has_ended or self._transfer is not None:
            return False
        if session.is_through() and parser.has_more() and not session.peer.has_quit:
            session.commands, session.done = parser.take(), 0
            self._answered += len(session.commands)
        return not session.is_through()

    def proceed(self, readings: Readings) -> None:
        session, self.is_due = self.session, False
        for _ in range(_ROUNDS):
            if self.transport.is_closing() or not self.take_commands():
                break
            self._write(session.answer(readings))
            if session.later is not None:
                self._transfer = Transfer(self._outbox, self, session.later, False, False)
                session.later = None
            if session.is_through() and not self._parser.has_more():
                break
        if self._transfer is not None:
            self._transfer.proceed()
        elif not (self.is_paused or self._has_ended):
            self._rest()
        if self._parser.unread or self._unread:
            self._note_unread(0 if self._has_ended else self._parser.unread)

    def _rest(self) -> None:
        session, parser = self.session, self._parser
        if not session.is_through() or (parser.has_more() and not session.peer.has_quit):
            self._inbox.add(self)
        elif parser.fault is not None:
            self._end(parser.fault and f"ERR Protocol error: {parser.fault}")
        elif self._is_stopping or session.peer.has_quit:
            self._has_ended = True
            self.transport.close()

    def _note_unread(self, unread: int) -> None:
        self._inbox.unread += unread - self._unread
        self._unread = unread
        is_behind = self._parser.has_more() and not self._has_ended
        is_reading = not is_behind or self._inbox.unread < _MOST_UNREAD
        if is_reading != self._is_reading and not self.transport.is_closing():
            self._is_reading = is_reading
            (self.transport.resume_reading if is_reading else self.transport.pause_reading)()

    def _end_transfer(self) -> None:
        if self._transfer is not None:
            self._outbox.release(self._transfer)
        self._transfer = None

    def _end(self, error: str) -> None:
        self._has_ended = True
        if error:
            self._write(Refusal(error).encode())
        if self.transport.can_write_eof():
            self.transport.write_eof()
        self._loop.call_later(LINGER, self.transport.close)

    def _watch(self) -> None:
        self._timer = self._loop.call_later(TICK, self._watch)
        caller, patience = self.session.peer.caller, self._options.request_timeout
        unfinished = self._parser.is_within_command()
        stalled = self._stall.seconds((self._answered, unfinished), self._transfer)
        # Redis keeps idle clients, and some treat a closed connection as fatal.
        idle_timeout = self._options.idle_timeout or (None if caller else patience)
        if caller and caller.is_revoked:
            self.transport.close()  # the client connects again, with whatever token it has by now
        elif self._has_ended or self.is_paused or self._transfer is not None:
            return
        elif unfinished and stalled > patience:
            self._end(f"ERR a command must arrive within {patience:g} seconds")
        elif idle_timeout and stalled > idle_timeout:
            self.transport.close()
