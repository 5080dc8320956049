"""`nightkv serve`: one follower, and uvicorn workers that serve what it announces."""

import gc
import multiprocessing
import os
import resource
import signal
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import uvicorn
from a2wsgi import WSGIMiddleware
from uvicorn.supervisors import Multiprocess

from ..store import NightkvError
from .http.access_log import open_log
from .http.guard import is_loopback
from .http.protocol import FastProtocol
from .http.service import Service
from .options import ServerOptions
from .swap.follower import Follower
from .swap.in_process import keep_tidy
from .swap.shared import SharedDocument

_DRAIN_SECONDS = 10
_FIRST_LOAD_SECONDS = 5  # requests wait this long for it; later ones get 503 until it ends
# glibc hands a large reply's memory back to the kernel, and the next reply pays to fault it in.
_KEEP_FREED_MEMORY = "glibc.malloc.mmap_threshold=0x2000000:glibc.malloc.trim_threshold=0x2000000"
_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "plain": {"format": "%(asctime)s %(message)s", "datefmt": "%Y-%m-%dT%H:%M:%S%z"}
    },
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "loggers": {
        "nightkv": {"handlers": ["stderr"], "level": "INFO", "propagate": False},
        "uvicorn": {"handlers": ["stderr"], "level": "WARNING", "propagate": False},
    },
}


def serve(
    root: str | os.PathLike[str],
    options: ServerOptions | None = None,
    on_listening: Callable[[str], None] = lambda url: None,
) -> None:
    """Serve the stores under `root` until SIGTERM or SIGINT. Call it from the main thread."""
    options = options or ServerOptions()
    if not (options.token or options.no_auth or is_loopback(options.host)):
        raise NightkvError(
            f"other machines can reach {options.host or 'that address'}, so it needs a token: "
            "give --token-file or set NIGHTKV_TOKEN, or else say --no-auth"
        )
    _allow_descriptors()
    os.environ.setdefault("GLIBC_TUNABLES", _KEEP_FREED_MEMORY)  # for the workers
    _check_files(options)
    shared = SharedDocument()
    with _listener(options) as listener:
        config = _config(partial(_App, shared, SharedDocument(), listener, options), options)
        follower = Follower(os.fspath(root), shared, options)
        follower.settled.wait(_FIRST_LOAD_SECONDS)
        supervisor = Multiprocess(config, [listener])
        host = f"[{options.host}]" if ":" in options.host else options.host
        on_listening(f"{'https' if config.is_ssl else 'http'}://{host}:{listener.getsockname()[1]}")
        supervisor.run()
        follower.stop()
    if any(worker.exitcode == uvicorn.config.STARTUP_FAILURE for worker in supervisor.processes):
        raise NightkvError("a worker could not start")


def _config(app: Callable[[], "_App"], options: ServerOptions) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        factory=True,
        interface="asgi3",
        http=FastProtocol,
        loop="uvloop",
        ws="none",
        lifespan="off",
        workers=options.workers,
        log_config=_LOGGING,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
        timeout_worker_healthcheck=30,
        ssl_certfile=options.tls_certificate,
        ssl_keyfile=options.tls_key,
    )


class _App:
    """A worker's ASGI app, and what its connections need besides."""

    def __init__(
        self,
        shared: SharedDocument,
        totals: SharedDocument,
        listener: socket.socket,
        options: ServerOptions,
    ) -> None:
        from .http.flask_app import app_for

        self.service, self.listener, self.worker = Service(shared, totals, options), listener, None
        keep_tidy(self.service, threading.Event())
        threading.Thread(target=_exit_with_supervisor, daemon=True).start()
        flask: Any = app_for(lambda: self.service)
        # Pages have a thread of their own, so that no status or scrape waits behind them.
        self._pages, self._others = WSGIMiddleware(flask, 1), WSGIMiddleware(flask, 2)
        sys.setswitchinterval(0.0002)  # those threads must hand the interpreter back promptly
        gc.freeze()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await (self._pages if scope["path"] == "/" else self._others)(scope, receive, send)


def _exit_with_supervisor() -> None:
    """Without its follower a worker would serve on, frozen in time."""
    supervisor = multiprocessing.parent_process()
    assert supervisor
    supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)


def _listener(options: ServerOptions) -> socket.socket:
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        return socket.create_server((options.host, options.port), family=family, backlog=2048)
    except OSError as error:
        raise NightkvError(
            f"can't listen on {options.host}:{options.port} ({error.strerror}): "
            "choose another --host or --port"
        ) from None


def _check_files(options: ServerOptions) -> None:
    """Fail here, once, on what would fail in every worker."""
    if options.access_log:
        os.close(open_log(options.access_log))
    if options.tls_certificate or options.tls_key:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(options.tls_certificate or "", options.tls_key)
        except OSError as error:
            raise NightkvError(f"--tls-certificate and --tls-key can't be used: {error}") from None


def _allow_descriptors() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
