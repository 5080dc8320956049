"""Who may ask."""

import ipaddress
from base64 import b64decode
from hashlib import sha256
from hmac import compare_digest
from urllib.parse import urlsplit

from ...store import NightkvError
from ..options import ServerOptions
from .replies import Problem

OPEN_PATHS = (b"/healthz", b"/readyz", b"/metrics")
_CHALLENGES = ("www-authenticate", "Bearer"), ("www-authenticate", 'Basic realm="nightkv"')


class Guard:
    def __init__(self, options: ServerOptions) -> None:
        if options.token == "":  # a secret that failed to arrive must not let everyone in
            raise NightkvError("the token is empty")
        self._digest = sha256(options.token.encode()).digest() if options.token else None
        self._loopback_only = not options.token and not options.no_auth

    def objection(self, authorization: bytes, host: bytes, user_agent: bytes) -> Problem | None:
        if self._digest:
            # Digests have one length, so the comparison betrays not even the token's.
            if not compare_digest(sha256(_token_in(authorization)).digest(), self._digest):
                return Problem(
                    401, "send the server's token as `Authorization: Bearer ...`", *_CHALLENGES
                )
        elif self._loopback_only and user_agent.startswith(b"Mozilla/") and _is_public_name(host):
            # Any web page can point its own name at 127.0.0.1, and read what answers there.
            return Problem(403, "a browser may use this host name only with a token or --no-auth")
        return None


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
