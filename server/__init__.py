"""Follows a root's releases and serves them: over HTTP, or within a program.

Each name loads on first use, so a client pays for no web framework, and a server for no client.
"""

lazy from .client import Client, ReplyError, UnavailableError
lazy from .http.flask_app import create_app
lazy from .options import ServerOptions
lazy from .reader import Reader
lazy from .supervisor import serve

__all__ = [
    "Client",
    "Reader",
    "ReplyError",
    "ServerOptions",
    "UnavailableError",
    "create_app",
    "serve",
]
