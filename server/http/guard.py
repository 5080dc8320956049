"""Admits a request by its headers."""

import ipaddress
from base64 import b64decode
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlsplit

from ..worker.callers import Caller
from ..worker.state import Worker
from .replies import Problem

_CHALLENGES = ("www-authenticate", "Bearer"), ("www-authenticate", 'Basic realm="nightkv"')
NO_TOKEN = Problem(401, "send the server's token as `Authorization: Bearer ...`", *_CHALLENGES)


class Asker(NamedTuple):
    caller: Caller
    min_release: int = 0


def admit(worker: Worker, header: Callable[[bytes], bytes | None]) -> Asker | Problem:
    options = worker.options
    caller = worker.callers.of(_token_in(header(b"authorization") or b""))
    if caller is None:
        return NO_TOKEN
    # Any web page can point its own name at 127.0.0.1, and read what answers there.
    if (
        not (options.needs_token or options.no_auth)
        and (header(b"user-agent") or b"").startswith(b"Mozilla/")
        and _is_public_name(header(b"host") or b"")
    ):
        return Problem(403, "a browser may use this host name only with a token or --no-auth")
    least = (header(b"nightkv-min-release") or b"0").strip()
    if not (least.isdigit() and len(least) < 19):
        return Problem(400, "Nightkv-Min-Release is a whole number")
    return Asker(caller, int(least))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def _is_public_name(host: bytes) -> bool:
    try:
        name = urlsplit(f"//{host.decode('latin-1')}").hostname or ""
    except ValueError:
        return True
    return "." in name and not is_loopback(name)


def _token_in(authorization: bytes) -> bytes:
    """A browser logs in with any user name, and the token as the password."""
    scheme, _, credentials = authorization.partition(b" ")
    if scheme.lower() == b"bearer":
        return credentials.strip()
    try:
        return b64decode(credentials).partition(b":")[2] if scheme.lower() == b"basic" else b""
    except ValueError:
        return b""
