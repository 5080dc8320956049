from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class ServerOptions:
    host: str = "127.0.0.1"
    port: int = 8080
    workers: int = 1
    allow_scan: bool = False
    stores: Sequence[str] = ("*",)  # globs

    redis_port: int | None = None
    redis_store: str | None = None  # if set, Redis keys are this store's, with no prefix

    token: str | None = field(default=None, repr=False)
    token_file: str | None = None  # it holds the token, which may change
    tokens: str | None = None  # a TOML file of callers
    no_auth: bool = False
    tls_certificate: str | None = None
    tls_key: str | None = None

    access_log: str | None = None  # a file, or - for standard error
    access_log_keys: bool = False

    max_connections: int = 10_000  # for each worker
    idle_timeout: float | None = None  # seconds; by default each protocol has its own
    request_timeout: float = 10  # to send a whole request, or to take any of a reply

    stale_after: float = 36 * 3600  # seconds; older data is a warning on the status page

    cache: str | None = None  # a folder for the versions of a root in a bucket
    poll: float = 2  # seconds between looks at the bucket
    fetch_rate: int | None = None  # bytes a second

    @property
    def needs_token(self) -> bool:
        return bool(self.token is not None or self.token_file or self.tokens)

    @property
    def uses_tls(self) -> bool:
        return bool(self.tls_certificate or self.tls_key)


def matches(store: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(store, glob) for glob in ([globs] if isinstance(globs, str) else globs))
