import os
import re
from pathlib import Path
from typing import Any

import click

from ...server.options import ServerOptions
from ...store.storage import is_url
from ..console import say
from ..parameters import POSITIVE, SIZE
from ..usage import command, refuse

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
    "--workers", type=POSITIVE, default=ServerOptions.workers, help="Processes that answer."
)
@click.option("--allow-scan", is_flag=True, help="Allow the scan route, which lists every key.")
@click.option(
    "--token-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Require the bearer token in this file. NIGHTKV_TOKEN does the same.",
)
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
    default=ServerOptions.idle_timeout,
    help="Seconds until an idle connection is closed.",
)
@click.option(
    "--request-timeout",
    type=_SECONDS,
    default=ServerOptions.request_timeout,
    help="Seconds to send a request, or to take any of a reply.",
)
@click.option("--cache", metavar="DIR", help="Where to keep the versions of a root in a bucket.")
@click.option(
    "--poll", type=_SECONDS, default=ServerOptions.poll, help="Seconds between looks at the bucket."
)
@click.option("--fetch-rate", type=SIZE, help="Download at most this much a second, as in 50MB.")
def serve(root: str, token_file: Path | None, **options: Any) -> None:
    """Serve the stores under ROOT over HTTP, and follow their releases.

    Example: nightkv serve data --workers 2
    """
    from ...server import serve as run

    if not is_url(root):
        refuse(["--cache", "--poll", "--fetch-rate"], "unless ROOT is in a bucket")
    if not options["access_log"]:
        refuse(["--access-log-keys"], "without --access-log")
    given = (
        token_file.read_text("utf-8-sig", "replace")
        if token_file
        else os.environ.get("NIGHTKV_TOKEN")
    )
    token = given and given.strip()
    # A secret that failed to arrive must not open the door.
    if token is not None and not options["no_auth"] and not re.fullmatch("[ -~]+", token):
        raise click.UsageError(
            f"the token in {token_file or 'NIGHTKV_TOKEN'} is empty or not ASCII"
        )
    if token:
        refuse(["--no-auth"], "with a token, which is always required")
    run(
        root,
        ServerOptions(token=token or None, **options),
        lambda url: say(f"Serving {root} at {url}"),
    )
