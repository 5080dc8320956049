"""What the event loop does not do with sockets."""

import asyncio
import fcntl
import socket
import ssl
import struct
import termios
from collections.abc import Callable
from contextlib import suppress

_PATIENCE = 0.02  # seconds; until then, idle workers share a burst of connections evenly


class Backlog:
    """uvloop accepts one connection a turn. When turns are long, this takes all that wait."""

    def __init__(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        self._listener = listener
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._connecting: set[asyncio.Task[None]] = set()

    def look_soon(
        self, protocol: Callable[[], asyncio.Protocol], context: ssl.SSLContext | None
    ) -> None:
        self._protocol, self._context = protocol, context
        self._timer = self._timer or self._loop.call_later(_PATIENCE, self._accept_all)

    def close(self) -> None:
        self._listener.close()

    def _accept_all(self) -> None:
        self._timer = None
        with suppress(OSError):  # none is left, or no descriptor is
            while True:
                task = self._loop.create_task(self._connect(self._listener.accept()[0]))
                self._connecting.add(task)
                task.add_done_callback(self._connecting.discard)

    async def _connect(self, client: socket.socket) -> None:
        with suppress(OSError):  # such as a failed handshake
            await self._loop.connect_accepted_socket(self._protocol, client, ssl=self._context)


def in_the_kernel(transport: asyncio.Transport) -> int:
    """The bytes that the client has yet to take. A slow one drains these for many seconds."""
    try:
        reply = fcntl.ioctl(transport.get_extra_info("socket").fileno(), termios.TIOCOUTQ, bytes(4))
    except (OSError, ValueError, AttributeError):  # it is closed, or the system does not tell
        return 0
    return int(struct.unpack("i", reply)[0])
