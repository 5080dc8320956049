"""Listening, and what else the event loop does not do with sockets."""

import asyncio
import fcntl
import socket
import ssl
import struct
import termios
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from ...store import NightkvError
from ..options import ServerOptions

_BACKLOG = 2048
_PATIENCE = 0.02  # seconds; until then, idle workers share a burst of connections evenly


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise NightkvError(
            f"can't listen on {host}:{port} ({error.strerror}): choose another host or port"
        ) from None


def tls_context(options: ServerOptions) -> ssl.SSLContext | None:
    if not options.uses_tls:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(options.tls_certificate or "", options.tls_key, _refuse_passphrase)
    except OSError as error:
        raise NightkvError(f"--tls-certificate and --tls-key can't be used: {error}") from None
    return context


def _refuse_passphrase() -> NoReturn:
    raise NightkvError(
        "--tls-key has a passphrase, which nobody could type for a worker that starts at night: "
        "write the key without one, as in `openssl pkey -in key.pem -out plain.pem`"
    )


class Acceptor:
    """Takes connections from a socket on which all the workers listen.

    It takes one a turn, so that workers share them. When turns are long, it takes all that wait.
    """

    def __init__(
        self, listener: socket.socket, connect: Callable[[], Any], options: ServerOptions
    ) -> None:
        listener.setblocking(False)
        self._listener = listener
        self._connect = connect
        self._tls: dict[str, Any] = {}
        if context := tls_context(options):
            self._tls = {"ssl": context, "ssl_handshake_timeout": options.request_timeout}
        self._loop = asyncio.get_running_loop()
        self._server: asyncio.Server | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._adopting: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        if self._tls:  # uvloop's server is quicker, but hides the handshakes that are under way
            self._loop.add_reader(self._listener, self._accept_one)
        else:
            self._server = await self._loop.create_server(
                self._accepted, sock=self._listener, backlog=_BACKLOG
            )

    def stop(self) -> None:
        if self._server:
            self._server.close()
        else:
            self._loop.remove_reader(self._listener)
        self._listener.close()

    async def finish(self) -> None:
        """Return once each client that was taken has its connection, or has gone."""
        await asyncio.sleep(0)  # one that uvloop took in this turn gets it in the next
        await asyncio.gather(*self._adopting)

    def _accepted(self) -> Any:
        if not self._timer:
            self._timer = self._loop.call_later(_PATIENCE, self._accept_all)
        return self._connect()

    def _accept_all(self) -> None:
        self._timer = None
        while self._accept_one():
            pass

    def _accept_one(self) -> bool:
        try:
            client, _ = self._listener.accept()
        except OSError:  # none is left, or no descriptor is
            return False
        task = self._loop.create_task(self._adopt(client))
        self._adopting.add(task)
        task.add_done_callback(self._adopting.discard)
        return True

    async def _adopt(self, client: socket.socket) -> None:
        with suppress(OSError):  # such as a failed handshake
            await self._loop.connect_accepted_socket(self._accepted, client, **self._tls)


def unsent_bytes(transport: asyncio.Transport) -> int:
    """What the client has yet to take. A slow one drains the kernel's share for many seconds."""
    try:
        reply = fcntl.ioctl(transport.get_extra_info("socket").fileno(), termios.TIOCOUTQ, bytes(4))
        in_the_kernel: int = struct.unpack("i", reply)[0]
    except OSError, ValueError, AttributeError:  # it is closed, or the system does not tell
        in_the_kernel = 0
    return transport.get_write_buffer_size() + in_the_kernel
