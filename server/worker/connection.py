"""A client's connection, whatever it speaks: when to read, when to wait, and when to give up."""

import asyncio
import resource
from typing import Any

import cython
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, i64

from .outbox import Later, Outbox, Transfer
from .sockets import unsent_bytes
from .state import Worker
from .turns import Party, Turns

_TICK = 0.5  # seconds between looks at a connection. A timer for each request would cost too much
_LINGER = 2  # seconds that a client gets to hang up, once all has been sent to it
_MOST_INPUT = 128 << 20  # bytes of requests that all a worker's connections may hold
_LITTLE_INPUT = cython.declare(i64, 4 << 10)  # is not counted, which spares the usual request
_SPARE_DESCRIPTORS = 64  # that connections may not take, so that a swap can open its files


class Connections:
    """All those of one worker."""

    def __init__(self, worker: Worker) -> None:
        self.options = options = worker.options
        self.turns = Turns()
        self._counts = worker.meters.connections
        self.outbox = Outbox()
        self._open: set[Connection] = set()
        self._inputs: dict[Connection, int] = {}
        self._input_bytes = 0
        self._none_open = asyncio.Event()
        self._is_stopping = False
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        usable = max(descriptors // 2, descriptors - _SPARE_DESCRIPTORS)
        self._most = min(options.max_connections, usable)

    def add(self, connection: Connection) -> None:
        self._open.add(connection)
        self._counts[connection.protocol] += 1
        if len(self._open) > self._most:
            connection.turn_away()
        elif self._is_stopping:  # its handshake was under way
            connection.stop()

    def remove(self, connection: Connection) -> None:
        self._open.remove(connection)
        self._counts[connection.protocol] -= 1
        self._input_bytes -= self._inputs.pop(connection, 0)
        if not self._open:
            self._none_open.set()

    def note_input(self, connection: Connection, size: int) -> None:
        """When they hold too much, the one that holds the most goes, and no other suffers."""
        self._input_bytes += size - self._inputs.get(connection, 0)
        self._inputs[connection] = size
        while self._input_bytes > _MOST_INPUT:
            largest = max(self._inputs, key=self._inputs.__getitem__)
            self._input_bytes -= self._inputs.pop(largest)
            largest.evict()

    def stop(self) -> None:
        """Have each close once it has answered what it was asked."""
        self._is_stopping = True
        for connection in list(self._open):
            connection.stop()

    async def wait_closed(self) -> None:
        while self._open:
            self._none_open.clear()
            await self._none_open.wait()


@cython.cclass
class Connection(Party):
    """An asyncio protocol, though no subclass of that, so that it can be compiled with types.

    A subclass parses, and answers when its turn comes. It writes only while `is_free`, counts its
    requests in `answered`, and calls `settle` whenever it has done what it can.
    """

    protocol = cython.declare(str, visibility="readonly")
    options = cython.declare(object, visibility="readonly")
    transport = cython.declare(object, visibility="readonly")
    is_paused = cython.declare(cython.bint, visibility="readonly")
    loop: asyncio.AbstractEventLoop
    answered: i64
    is_stopping: cython.bint
    takes_input: cython.bint
    _connections: Connections
    _turns: Turns
    _descriptor: i64  # the socket's, or -1 with TLS
    _may_be_behind: cython.bint  # whether the transport may hold bytes that it has yet to send
    _is_closing: Any
    _is_reading: cython.bint
    _has_read_all: cython.bint
    _has_ended: cython.bint
    _input_bytes: i64
    _transfer: Transfer | None
    _timer: asyncio.TimerHandle
    _progress: Any
    _progressed_at: float

    def __init__(self, connections: Connections, protocol: str) -> None:
        self._connections = connections
        self._turns = connections.turns
        self.protocol = protocol
        self.options = connections.options
        self.loop = asyncio.get_running_loop()
        self.answered = 0
        self.is_paused = False  # the client has yet to take what was written
        self.is_stopping = False  # the server is
        self.takes_input = True
        self._is_reading = True
        self._has_read_all = False
        self._has_ended = False  # nothing more will be written
        self._input_bytes = 0  # as they were last noted
        self._transfer = None
        self._progress = None  # as it was at the last look
        self._progressed_at = 0.0

    # What each protocol supplies.

    @cython.cfunc
    def receive(self, data: bytes) -> None:
        raise NotImplementedError

    @cython.cfunc
    def has_requests(self) -> cython.bint:
        """Whether whole ones wait for their replies."""
        raise NotImplementedError

    @cython.cfunc
    def is_within_request(self) -> cython.bint:
        raise NotImplementedError

    @cython.cfunc
    def input_bytes(self) -> i64:
        """What it holds of requests that are unfinished or unanswered."""
        raise NotImplementedError

    def drop_input(self) -> None:
        raise NotImplementedError

    def idle_timeout(self) -> float | None:
        raise NotImplementedError

    def too_many_connections(self) -> bytes:
        raise NotImplementedError

    def too_much_input(self) -> bytes:
        raise NotImplementedError

    def too_slow(self) -> bytes:
        raise NotImplementedError

    @cython.cfunc
    def may_read_ahead(self) -> cython.bint:
        """Whether to take more input while requests wait."""
        return False

    @cython.cfunc
    def is_busy(self) -> cython.bint:
        """Whether a reply is under way, which the next must not overtake."""
        return self.is_sending()

    # What asyncio calls.

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        is_plain = transport.get_extra_info("sslcontext") is None
        self._descriptor = transport.get_extra_info("socket").fileno() if is_plain else -1
        self._may_be_behind = True
        self._is_closing = transport.is_closing
        self._timer = self.loop.call_later(_TICK, self.watch)
        self._progress = self._current_progress(0)
        self._progressed_at = self.loop.time()
        self._connections.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._has_ended = True
        self._timer.cancel()
        self._connections.outbox.resumed(self.transport)
        if self._transfer is not None:
            self._transfer.cancel()
            self._transfer = None
        self._input_bytes = 0
        self._connections.remove(self)

    def data_received(self, data: bytes) -> None:
        if self.takes_input:
            self.receive(data)
            self._turns.add(self)
            if len(data) >= _LITTLE_INPUT:
                self._note_input()

    def eof_received(self) -> bool:
        """A client that has finished sending may still be waiting for replies."""
        if self._has_ended:
            return False
        self._has_read_all = True
        self.takes_input = False
        self.wake()
        if self._descriptor < 0:  # TLS can't stay half open, so this is the last chance
            self._turns.run()
            return False
        return True

    def pause_writing(self) -> None:
        self.is_paused = True
        self._connections.outbox.paused(self.transport)

    def resume_writing(self) -> None:
        self.is_paused = False
        self._connections.outbox.resumed(self.transport)
        self.loop.call_soon(self._resume)

    def _resume(self) -> None:
        if self._transfer is not None:
            self._transfer.proceed()
        else:
            self.wake()

    @cython.cfunc
    def wake(self) -> None:
        """Answer the requests that wait, as this turn of the event loop ends."""
        self._turns.add(self)

    # Sending.

    @cython.cfunc
    def send(self, data: Bytes, size: i64) -> None:
        """Straight to the socket, if nothing is ahead of it. The transport takes what is left."""
        sent: i64 = 0
        if self._may_be_behind:
            self._may_be_behind = self._descriptor < 0 or self.transport.get_write_buffer_size()
        if not self._may_be_behind:
            sent = max(0, raw.send(self._descriptor, data, size, raw.MSG_NOSIGNAL))
        if sent < size:
            self.write(data[sent:size])

    @cython.ccall
    def write(self, data: bytes) -> None:
        self._may_be_behind = True
        self.transport.write(data)

    @cython.cfunc
    def is_free(self) -> cython.bint:
        """Whether the next reply may be written now."""
        if self.is_paused or self._has_ended or self.is_busy():
            return False
        return not self._is_closing()

    @cython.cfunc
    def is_sending(self) -> cython.bint:
        """Whether a large reply is on its way."""
        return self._transfer is not None

    def send_later(self, later: Later) -> None:
        """Send a large reply when its turn comes."""
        self._may_be_behind = True
        self._transfer = Transfer(self._connections.outbox, self, later)
        self._transfer.proceed()

    def on_transfer_complete(self) -> None:
        self._transfer = None
        self.wake()

    @cython.cfunc
    def settle(self) -> None:
        """Close if all is done. Otherwise read on, unless replies have fallen behind."""
        self._note_input()
        if self._has_ended:
            return
        if self.has_requests():
            self._set_reading(self.may_read_ahead())
        elif self.is_busy() or self._expects_input():
            self._set_reading(not self._has_read_all)
        elif not self._has_read_all and unsent_bytes(self.transport):
            self._linger()
        else:
            self.close()

    @cython.cfunc
    def _note_input(self) -> None:
        size = 0 if self._has_ended else self.input_bytes()
        if size < _LITTLE_INPUT:
            size = 0
        if size != self._input_bytes:
            self._input_bytes = size
            self._connections.note_input(self, size)

    @cython.cfunc
    def _expects_input(self) -> cython.bint:
        if self.takes_input and self.is_stopping:
            # A new client is about to ask. Unlike one on a kept connection, it would not retry.
            return self.is_within_request() or not self.answered
        return self.takes_input

    @cython.cfunc
    def _set_reading(self, is_reading: cython.bint) -> None:
        if is_reading == self._is_reading or self.transport.is_closing():
            return
        self._is_reading = is_reading
        if is_reading:
            self.transport.resume_reading()
        else:
            self.transport.pause_reading()

    # Ending.

    def stop(self) -> None:
        self.is_stopping = True
        self.wake()

    def close(self) -> None:
        self._has_ended = True
        self.takes_input = False
        self.transport.close()

    def turn_away(self) -> None:
        self.write(self.too_many_connections())
        self.close()

    def evict(self) -> None:
        if self.is_free() and not self.has_requests():
            self.refuse(self.too_much_input())
        else:  # an error now would pass for the reply to an earlier request
            self.abort()

    def abort(self) -> None:
        self._has_ended = True
        self.takes_input = False
        self.drop_input()  # now, as all the others may be read before it has closed
        self.transport.abort()

    def refuse(self, reply: bytes) -> None:
        """Send a last reply."""
        self.drop_input()
        self.write(reply)
        self._linger()

    def _linger(self) -> None:
        """Let the client hang up first. To close with bytes unread would cut its reply short."""
        self._has_ended = True
        self.takes_input = False
        self._set_reading(True)
        if self.transport.can_write_eof():
            self.transport.write_eof()

    def watch(self) -> None:
        """End a connection that has got nowhere for too long."""
        self._timer = self.loop.call_later(_TICK, self.watch)
        unsent = unsent_bytes(self.transport)
        stalled = self._seconds_stalled(unsent)
        if unsent:
            if stalled > self.options.request_timeout:
                self.transport.abort()
        elif self._has_ended:
            if stalled > _LINGER:
                self.transport.abort()
        elif self.is_busy() or self.has_requests() or self.due_since:
            return
        elif self.is_within_request():
            if stalled > self.options.request_timeout:
                self.refuse(self.too_slow())
        elif self.is_stopping:
            self.close()
        else:
            idle_timeout = self.idle_timeout()
            if idle_timeout is not None and stalled > idle_timeout:
                self.close()

    def _seconds_stalled(self, unsent: int) -> float:
        progress = self._current_progress(unsent)
        if progress != self._progress:
            self._progress = progress
            self._progressed_at = self.loop.time()
        return self.loop.time() - self._progressed_at

    def _current_progress(self, unsent: int) -> object:
        """It changes whenever the client gets on. More of an unfinished request does not count."""
        sent = self._transfer.sent if self._transfer is not None else 0
        return (
            self.answered,
            self.is_within_request(),
            self.is_busy(),
            self._has_ended,
            sent,
            unsent,
        )
