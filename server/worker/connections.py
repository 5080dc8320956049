"""How many connections a worker takes, and when it gives up on one."""

import asyncio
import resource

from ..options import ServerOptions
from .outbox import Transfer
from .sockets import in_the_kernel

TICK = 0.5  # seconds between looks at a connection. A timer for each request would cost too much
LINGER = 2  # seconds to let a refused client finish sending, or it may never read the refusal
_SPARE_DESCRIPTORS = 64  # that connections may not take, so that a swap can open its files


def most_connections(options: ServerOptions) -> int:
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(options.max_connections, max(descriptors // 2, descriptors - _SPARE_DESCRIPTORS))


class Stall:
    """Tells for how long a connection has got nowhere."""

    def __init__(self, transport: asyncio.Transport, patience: float) -> None:
        self._transport, self._patience = transport, patience
        self._clock = asyncio.get_running_loop().time
        self._since, self._at = 0.0, object()

    def seconds(self, progress: object, transfer: Transfer | None) -> float:
        """`progress` changes when the client gets on. One that takes none of a reply is cut off."""
        unsent = self._transport.get_write_buffer_size(), in_the_kernel(self._transport)
        at = progress, transfer and transfer.sent, unsent
        if at != self._at or (transfer and transfer.is_queued):
            self._since, self._at = self._clock(), at
        stalled = self._clock() - self._since
        if any(unsent) and stalled > self._patience:
            self._transport.abort()
        return stalled
