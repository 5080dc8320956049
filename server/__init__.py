"""Follows a root's releases and serves them: over HTTP, or within a program."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .options import ServerOptions

if TYPE_CHECKING:
    from .client import Client, ReplyError, UnavailableError
    from .doors.flask_app import create_app
    from .reader import Reader
    from .supervisor import serve

# Each loads on first use, so that a client pays for no web framework, and a server for no client.
_LAZY = {
    "Client": ".client",
    "Reader": ".reader",
    "ReplyError": ".client",
    "UnavailableError": ".client",
    "create_app": ".doors.flask_app",
    "serve": ".supervisor",
}

__all__ = [
    "Client",
    "Reader",
    "ReplyError",
    "ServerOptions",
    "UnavailableError",
    "create_app",
    "serve",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)
