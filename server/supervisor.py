"""`nightkv serve`: one follower, and uvicorn workers that serve what it announces."""

import os
import resource
import socket
import ssl
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

import uvicorn
from uvicorn.supervisors import Multiprocess

from ..store import NightkvError
from .app import Accepted, App
from .http.guard import is_loopback
from .options import ServerOptions, matches
from .swap.follower import Follower
from .swap.shared import SharedDocument
from .worker.access_log import open_log
from .worker.tokens import TokenFiles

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
    if not (options.needs_token or options.no_auth or is_loopback(options.host)):
        raise NightkvError(
            f"other machines can reach {options.host or 'that address'}, so it needs a token: "
            "give --token-file or --tokens, or set NIGHTKV_TOKEN, or else say --no-auth"
        )
    if options.redis_store and not matches(options.redis_store, options.stores):
        raise NightkvError(f"--stores leaves out the --redis-store, {options.redis_store}")
    _allow_descriptors()
    os.environ.setdefault("GLIBC_TUNABLES", _KEEP_FREED_MEMORY)  # for the workers
    _check_files(options)
    releases, tokens = SharedDocument(), TokenFiles(options)
    ports = {"http": options.port, "redis": options.redis_port}
    with ExitStack() as stack:
        listeners = {
            scheme: stack.enter_context(_listener(options.host, port))
            for scheme, port in ports.items()
            if port is not None
        }
        sockets = list(listeners.values())
        app = partial(App, options, sockets, releases, SharedDocument(), tokens.shared)
        config = _config(app, options)
        follower = Follower(os.fspath(root), releases, options)
        follower.settled.wait(_FIRST_LOAD_SECONDS)
        supervisor = Multiprocess(config, sockets)
        host = f"[{options.host}]" if ":" in options.host else options.host
        for scheme, listener in listeners.items():
            on_listening(f"{scheme}{'s' * config.is_ssl}://{host}:{listener.getsockname()[1]}")
        supervisor.run()
        follower.stop()
    if any(worker.exitcode == uvicorn.config.STARTUP_FAILURE for worker in supervisor.processes):
        raise NightkvError("a worker could not start")


def _config(app: Callable[[], App], options: ServerOptions) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        factory=True,
        interface="asgi3",
        http=Accepted,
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


def _listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise NightkvError(
            f"can't listen on {host}:{port} ({error.strerror}): choose another host or port"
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
