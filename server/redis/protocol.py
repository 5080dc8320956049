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
from .session import Session

_MOST_UNREAD = 64 << 20
_ROUNDS = 8  # of replies in one turn of the event loop, so that others have theirs


class Inbox:
    """The bytes that a worker's connections have received, and not got to.

    Clients send a whole pipeline before they read. A server that stopped reading as soon as it
    could not write would deadlock with them, so it reads on while there is room here.
    """

    def __init__(self) -> None:
        self.unread = 0


class RedisProtocol(asyncio.Protocol):
    def __init__(self, worker: Worker, inbox: Inbox, outbox: Outbox, connections: set[Any]) -> None:
        self._options, self._inbox, self._outbox = worker.options, inbox, outbox
        self._connections = connections
        self._loop = asyncio.get_running_loop()
        self._parser, self._session = Parser(), Session(worker)
        self._transfer: Transfer | None = None
        self._answered = self._unread = 0
        self._is_reading = True
        self.is_paused = self._has_ended = self._is_stopping = self._is_due = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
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
            self._proceed()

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
        self._resume_soon()

    def framed(self, head: None, size: int, last: bool) -> bytes:
        return b""

    def on_transfer_complete(self, last: bool) -> None:
        self._end_transfer()
        self._resume_soon()

    def shutdown(self) -> None:
        self._is_stopping = True
        self._proceed()

    def turn_away(self) -> None:
        self._end("ERR max number of clients reached")
        self.transport.close()

    def _proceed(self) -> None:
        parser, session = self._parser, self._session
        for _ in range(_ROUNDS):
            if self.is_paused or self._has_ended or self._transfer is not None:
                break
            if session.done == len(session.commands):
                if session.peer.has_quit or not parser.has_more():
                    self._rest()
                    break
                session.commands, session.done = parser.take(), 0
                self._answered += len(session.commands)
            self._write(session.answer())
            if session.later is not None:
                self._transfer = Transfer(self._outbox, self, session.later, False, False)
                session.later = None
                self._transfer.proceed()
        else:
            self._resume_soon()
        if parser.unread or self._unread:
            self._note_unread(0 if self._has_ended else parser.unread)

    def _rest(self) -> None:
        """All that has arrived is answered."""
        fault = self._parser.fault
        if fault is not None:
            self._end(fault and f"ERR Protocol error: {fault}")
        elif self._is_stopping or self._session.peer.has_quit:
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

    def _resume_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            self._loop.call_soon(self._resume)

    def _resume(self) -> None:
        self._is_due = False
        if self._transfer is not None:
            self._transfer.proceed()
        elif not self.transport.is_closing():
            self._proceed()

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
        caller, patience = self._session.peer.caller, self._options.request_timeout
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
