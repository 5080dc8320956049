"""Large replies: made one a turn of the event loop, and sent in slices.

None waits for room, as a few slow readers would then hold up all the others. A reply is a function
of an immutable snapshot, so the stalest is dropped instead, and made again when its reader is back.
"""

import asyncio
from typing import Protocol

from xxhash import xxh3_64_intdigest

_SLICE = 80 << 10  # just past what a transport buffers before it pauses
_ROOM = 48 << 20  # for replies that are being sent
_MOST_BUFFERED = 192 << 20  # in transports, from which nothing can be taken back


class Later(Protocol):
    def __call__(self, again: bool = False) -> tuple[bytes, bytes]:
        """Make a large reply's head and body. With `again`, it is not counted a second time."""


class Receiver(Protocol):
    transport: asyncio.Transport
    is_paused: bool

    def on_transfer_complete(self) -> None: ...


class Transfer:
    """One large reply on its way."""

    def __init__(self, outbox: Outbox, receiver: Receiver, later: Later) -> None:
        self._outbox = outbox
        self._receiver = receiver
        self._later = later
        self._checksum: int | None = None  # of the body, once that has been dropped
        self.body: bytes | None = None
        self.sent = 0

    def proceed(self) -> None:
        transport = self._receiver.transport
        while not (self._receiver.is_paused or transport.is_closing()):
            if self.body is None:
                self._outbox.queue(self)
                return
            self._outbox.hold(self, len(self.body))
            transport.write(self.body[self.sent : self.sent + _SLICE])
            self.sent += _SLICE
            if self.sent >= len(self.body):
                self._outbox.release(self)
                self._receiver.on_transfer_complete()
                return

    def make(self) -> None:
        transport = self._receiver.transport
        if transport.is_closing():
            return
        head, body = self._later(again=self._checksum is not None)
        if self._checksum is None:
            transport.write(head)
        elif xxh3_64_intdigest(body) != self._checksum:  # its files have been damaged meanwhile
            transport.abort()
            return
        self.body = body
        self._outbox.hold(self, len(body))
        self.proceed()

    def drop(self) -> None:
        if self._checksum is None:
            self._checksum = xxh3_64_intdigest(self.body or b"")
        self.body = None

    def cancel(self) -> None:
        self._outbox.release(self)


class Outbox:
    """One for each worker."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._queue: dict[Transfer, None] = {}  # a set, in order of arrival
        self._is_making = False
        # Both have first what has gone longest without progress.
        self._held: dict[Transfer, int] = {}
        self._paused: dict[asyncio.Transport, int] = {}
        self._held_bytes = 0
        self._buffered_bytes = 0

    def queue(self, transfer: Transfer) -> None:
        self._queue[transfer] = None
        self._make_soon()

    def hold(self, transfer: Transfer, size: int) -> None:
        self._let_go(transfer)
        self._held[transfer] = size
        self._held_bytes += size

    def release(self, transfer: Transfer) -> None:
        self._let_go(transfer)
        self._queue.pop(transfer, None)

    def paused(self, transport: asyncio.Transport) -> None:
        self.resumed(transport)
        self._paused[transport] = transport.get_write_buffer_size()
        self._buffered_bytes += self._paused[transport]
        while self._buffered_bytes > _MOST_BUFFERED:
            stalest = next(iter(self._paused))
            self.resumed(stalest)
            stalest.abort()

    def resumed(self, transport: asyncio.Transport) -> None:
        self._buffered_bytes -= self._paused.pop(transport, 0)

    def _let_go(self, transfer: Transfer) -> None:
        self._held_bytes -= self._held.pop(transfer, 0)

    def _make_soon(self) -> None:
        """One reply a turn of the event loop, so that small ones are answered in between."""
        if self._queue and not self._is_making:
            self._is_making = True
            self._loop.call_soon(self._make_next)

    def _make_next(self) -> None:
        self._is_making = False
        if not self._queue:
            return
        while self._held_bytes >= _ROOM:
            stalest = next(iter(self._held))
            self._let_go(stalest)
            stalest.drop()
        transfer = next(iter(self._queue))
        del self._queue[transfer]
        self._make_soon()
        transfer.make()
