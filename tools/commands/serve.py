import os
from pathlib import Path
from typing import Any

import click

from ...server.options import ServerOptions
from ...store import NightkvError, Store
from ...store.storage import is_url
from ..config import config_option
from ..console import say, show
from ..parameters import DURATION, NAMES, POSITIVE, SIZE, store_argument
from ..usage import command, refuse
lazy from ...server import serve as run
lazy from ...server.waiting import wait_until_served
lazy from ...server.worker.tokens import read_token

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_SECONDS = click.FloatRange(min=0, min_open=True)


@command(context_settings={"show_default": True})
@click.argument("root")
@click.option(
    "--host", default=ServerOptions.host, help="Any but loopback needs a token or --no-auth."
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=ServerOptions.port,
    help="0 takes any free one.",
)
@click.option(
    "--redis-port", type=click.IntRange(0, 65535), help="Also speak Redis's protocol here."
)
@click.option(
    "--redis-store", metavar="NAME", help="Redis keys are this store's, rather than STORE:KEY."
)
@click.option(
    "--stores", type=NAMES, metavar="GLOB", multiple=True, help="Serve only these. May repeat."
)
@click.option(
    "--workers", type=POSITIVE, default=ServerOptions.workers, help="Processes that answer."
)
@click.option("--allow-scan", is_flag=True, help="Allow scans, which list every key.")
@click.option(
    "--token-file",
    type=_FILE,
    help="Require the bearer token in this file. NIGHTKV_TOKEN does the same.",
)
@click.option("--tokens", metavar="FILE", help="A TOML file of callers, each with its own stores.")
@click.option("--no-auth", is_flag=True, help="Serve any address without a token.")
@click.option("--tls-certificate", metavar="FILE", help="Serve HTTPS with this PEM chain.")
@click.option("--tls-key", metavar="FILE", help="Its private key, if that is in another file.")
@click.option(
    "--access-log", metavar="FILE", help="Log each request for data; - is standard error."
)
@click.option("--access-log-keys", is_flag=True, help="Include keys and arguments in that log.")
@click.option(
    "--max-connections",
    type=POSITIVE,
    default=ServerOptions.max_connections,
    help="For each worker.",
)
@click.option(
    "--idle-timeout",
    type=_SECONDS,
    help="Seconds until an idle connection is closed.  [default: 75; for Redis, never]",
)
@click.option(
    "--request-timeout",
    type=_SECONDS,
    default=ServerOptions.request_timeout,
    help="Seconds to send a request, or to take any of a reply.",
)
@click.option(
    "--stale-after", type=DURATION, default="36h", help="The status page warns of older data."
)
@click.option("--cache", metavar="DIR", help="Where to keep the versions of a root in a bucket.")
@click.option(
    "--poll", type=_SECONDS, default=ServerOptions.poll, help="Seconds between looks at the bucket."
)
@click.option("--fetch-rate", type=SIZE, help="Download at most this much a second, as in 50MB.")
@config_option()
def serve(
    root: str, token_file: Path | None, stores: tuple[list[str], ...], **options: Any
) -> None:
    """Serve the stores under ROOT, and follow their releases.

    Example: nightkv serve data --workers 2
    """
    if not is_url(root):
        refuse(["--cache", "--poll", "--fetch-rate"], "unless ROOT is in a bucket")
    if not options["access_log"]:
        refuse(["--access-log-keys"], "without --access-log")
    if options["redis_port"] is None:
        refuse(["--redis-store"], "without --redis-port")
    settings = ServerOptions(
        token=_token(token_file, may_be_empty=options["no_auth"] or bool(options["tokens"])),
        token_file=str(token_file) if token_file and token_file.is_file() else None,  # not a pipe
        stores=[glob for listed in stores for glob in listed] or ServerOptions.stores,
        **options,
    )
    if settings.needs_token:
        refuse(["--no-auth"], "with a token, which is always required")
    run(root, settings, lambda url: say(f"Serving {root} at {url}"))


@command()
@store_argument
@click.option(
    "--server",
    "servers",
    metavar="URL",
    multiple=True,
    required=True,
    help="A server's own HTTP address, not a load balancer's. More may follow.",
)
@click.argument("more", nargs=-1, metavar="")
@click.option("--timeout", type=DURATION, default="5m", show_default=True, help="Then exit with 1.")
@click.option("--token-file", type=_FILE, help="The servers' token. NIGHTKV_TOKEN does the same.")
@click.option("--ca-file", metavar="FILE", help="Trust this authority's certificates.")
def wait(
    store: Store,
    servers: tuple[str, ...],
    more: tuple[str, ...],
    timeout: float,
    token_file: Path | None,
    ca_file: str | None,
) -> None:
    """Return once each server serves the store's live release.

    Example: nightkv wait data/shop --server http://a:8080 http://b:8080
    """
    urls = [url if "://" in url else f"http://{url}" for url in dict.fromkeys(servers + more)]
    live = wait_until_served(store, urls, timeout, _token(token_file), ca_file)
    show(f"{live} is served by {'the server' if len(urls) == 1 else f'all {len(urls)} servers'}.")


def _token(file: Path | None, *, may_be_empty: bool = False) -> str | None:
    text = file.read_text("utf-8-sig", "replace") if file else os.environ.get("NIGHTKV_TOKEN")
    if text is None or (may_be_empty and not text.strip()):
        return None
    try:
        return read_token(text, str(file or "NIGHTKV_TOKEN"))
    except NightkvError as error:
        raise click.UsageError(str(error)) from None
