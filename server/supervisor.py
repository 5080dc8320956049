"""`nightkv serve`: one follower, and workers that serve what it announces."""

import os
import resource
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from ..store import NightkvError
from .http.guard import is_loopback
from .logs import log_to_stderr
from .options import ServerOptions, matches
from .pool import Pool, caught_signals
from .swap.follower import Follower
from .swap.shared import SharedDocument
from .worker.access_log import open_log
from .worker.sockets import listen, tls_context
from .worker.state import Shared
from .worker.tokens import TokenFiles
from .worker_process import run_worker

_FIRST_LOAD_SECONDS = 5  # requests wait this long for it; later ones get 503 until it ends
# glibc hands a large reply's memory back to the kernel, and the next reply pays to fault it in.
_KEEP_FREED_MEMORY = "glibc.malloc.mmap_threshold=0x2000000:glibc.malloc.trim_threshold=0x2000000"


def serve(
    root: str | os.PathLike[str],
    options: ServerOptions | None = None,
    on_listening: Callable[[str], None] = lambda url: None,
) -> None:
    """Serve the stores under `root` until SIGTERM or SIGINT. Call it from the main thread."""
    options = options or ServerOptions()
    _check(options)
    _allow_descriptors()
    os.environ.setdefault("GLIBC_TUNABLES", _KEEP_FREED_MEMORY)  # for the workers
    log_to_stderr()
    shared = Shared.of(SharedDocument(), TokenFiles(options).shared)
    with ExitStack() as stack:
        signals = stack.enter_context(caught_signals())
        listeners = {"http": stack.enter_context(listen(options.host, options.port))}
        if options.redis_port is not None:
            listeners["redis"] = stack.enter_context(listen(options.host, options.redis_port))
        follower = Follower(os.fspath(root), shared.releases, options)
        stack.callback(follower.stop)
        follower.settled.wait(_FIRST_LOAD_SECONDS)

        work = partial(run_worker, options, listeners, shared)
        pool = Pool(work, options.workers, signals)
        for scheme, listener in listeners.items():
            on_listening(_url(scheme, listener, options))
        try:
            pool.run()
        finally:
            for listener in listeners.values():
                listener.close()  # or new clients would wait for workers that are leaving
            pool.drain()


def _check(options: ServerOptions) -> None:
    """Fail here, once, on what would fail in every worker."""
    if not (options.needs_token or options.no_auth or is_loopback(options.host)):
        raise NightkvError(
            f"other machines can reach {options.host or 'that address'}, so it needs a token: "
            "give --token-file or --tokens, or set NIGHTKV_TOKEN, or else say --no-auth"
        )
    if options.redis_store and not matches(options.redis_store, options.stores):
        raise NightkvError(f"--stores leaves out the --redis-store, {options.redis_store}")
    if options.access_log:
        os.close(open_log(options.access_log))
    tls_context(options)


def _url(scheme: str, listener: socket.socket, options: ServerOptions) -> str:
    if options.uses_tls:
        scheme += "s"
    host = f"[{options.host}]" if ":" in options.host else options.host
    return f"{scheme}://{host}:{listener.getsockname()[1]}"


def _allow_descriptors() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
