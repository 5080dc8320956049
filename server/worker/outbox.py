"""Heavy replies: made one at a time, sent in slices, and held within a budget.

A reply is a function of an immutable snapshot. So when slow readers would fill the memory, their
replies are dropped and later made again, and no reader has to be cut off.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

from xxhash import xxh3_64_intdigest

# A heavy reply's head and body, not made yet. With `again=True`, it is not counted a second time.
Later = Callable[..., tuple[Any, bytes]]

_SLICE = 80 << 10  # just past what a transport buffers before it pauses
_MOST_HELD = 48 << 20  # of replies that are being sent
_MOST_BUFFERED = 192 << 20  # in transports, from which nothing can be taken back


class Connection(Protocol):
    transport: asyncio.Transport

    @property
    def is_paused(self) -> bool: ...

    def framed(self, head: Any, size: int, last: bool) -> bytes:
        """What goes before a body of this size."""

    def on_transfer_complete(self, last: bool) -> None: ...


class Transfer:
    """One heavy reply on its way."""

    def __init__(
        self,
        outbox: "Outbox",
        connection: Connection,
        later: Later,
        head_only: bool,
        last: bool,
    ) -> None:
        self._outbox, self._connection, self._later = outbox, connection, later
        self._head_only, self._last = head_only, last
        self._checksum: int | None = None  # of the body, once that has been dropped
        self.body: bytes | None = None
        self.sent = 0
        self.is_queued = False

    def proceed(self) -> None:
        connection = self._connection
        while not (connection.is_paused or connection.transport.is_closing()):
            if self.body is None:
                return self._outbox.queue(self)
            if self.sent >= len(self.body):
                self._outbox.release(self)
                return connection.on_transfer_complete(self._last)
            self._outbox.hold(self)
            connection.transport.write(self.body[self.sent : self.sent + _SLICE])
            self.sent += _SLICE
        return None

    def make(self) -> None:
        connection = self._connection
        if connection.transport.is_closing():
            return
        head, body = self._later(again=self._checksum is not None)
        if self._checksum is None:
            connection.transport.write(connection.framed(head, len(body), self._last))
        elif xxh3_64_intdigest(body) != self._checksum:  # its files have been damaged meanwhile
            connection.transport.abort()
            return
        self.body = b"" if self._head_only else body
        self._outbox.hold(self)
        self.proceed()

    def drop(self) -> None:
        if self.body:
            self._checksum = self._checksum or xxh3_64_intdigest(self.body)
            self.body = None


class Outbox:
    """One for each worker."""

    def __init__(self) -> None:
        self._soon = asyncio.get_running_loop().call_soon
        self._queue: deque[Transfer] = deque()
        # Both have first what has gone longest without progress.
        self._held: dict[Transfer, int] = {}
        self._paused: dict[asyncio.Transport, int] = {}
        self._held_bytes = self._buffered_bytes = 0

    def queue(self, transfer: Transfer) -> None:
        if not transfer.is_queued:
            transfer.is_queued = True
            if not self._queue:
                self._soon(self._make_next)
            self._queue.append(transfer)

    def hold(self, transfer: Transfer) -> None:
        self.release(transfer)
        self._held[transfer] = len(transfer.body or b"")
        self._held_bytes += self._held[transfer]
        while self._held_bytes > _MOST_HELD and (stalest := next(iter(self._held))) is not transfer:
            self.release(stalest)
            stalest.drop()

    def release(self, transfer: Transfer) -> None:
        self._held_bytes -= self._held.pop(transfer, 0)

    def paused(self, transport: asyncio.Transport) -> None:
        self.resumed(transport)
        self._paused[transport] = transport.get_write_buffer_size()
        self._buffered_bytes += self._paused[transport]
        while self._buffered_bytes > _MOST_BUFFERED:
            self.resumed(stalest := next(iter(self._paused)))
            stalest.abort()

    def resumed(self, transport: asyncio.Transport) -> None:
        self._buffered_bytes -= self._paused.pop(transport, 0)

    def _make_next(self) -> None:
        """One a turn of the event loop, so that light requests are answered in between."""
        transfer = self._queue.popleft()
        transfer.is_queued = False
        if self._queue:
            self._soon(self._make_next)
        transfer.make()
