from dataclasses import dataclass, field


@dataclass(frozen=True)
class ServerOptions:
    host: str = "127.0.0.1"
    port: int = 8080
    workers: int = 1
    allow_scan: bool = False

    token: str | None = field(default=None, repr=False)
    no_auth: bool = False
    tls_certificate: str | None = None
    tls_key: str | None = None

    access_log: str | None = None  # a file, or - for standard error
    access_log_keys: bool = False

    max_connections: int = 10_000  # for each worker
    idle_timeout: float = 75  # seconds; longer than a load balancer's usual 60
    request_timeout: float = 10  # to send a whole request, or to take any of a reply

    cache: str | None = None  # a folder for the versions of a root in a bucket
    poll: float = 2  # seconds between looks at the bucket
    fetch_rate: int | None = None  # bytes a second
