import shlex
import signal
import sys
import tempfile
from pathlib import Path

import click

from ..console import say, show
from ..usage import command, refuse
lazy from ...builder import BuildOptions, Load, Recommend, build
lazy from ...server import ServerOptions, serve
lazy from ..progress import showing_progress
lazy from ..sample_shop import write_shop

_TO_TRY = """
The store `shop` has two nights, and serves {live}. From another terminal, try:

  curl '{url}/v1/shop/recommendations/42?explain=1'      for you, and why
  curl '{url}/v1/shop/recommendations/42?item=bike-1'    after a click of today
  curl '{url}/v1/shop/recommendations/42?where=aisle:tea&offset=10'   a category's second page
  curl '{url}/v1/shop/similar/tea-1'                     a product's page; tea-2 is sold out
  curl '{url}/v1/shop/together?item=tea-1&item=tea-3'    add-ons for a cart
  curl '{url}/v1/shop/again/42'                          buy again
  curl '{url}/v1/shop/popular?where=grade:deluxe'        for a stranger
  {nightkv} diff {store}
  {nightkv} rollback {store}

The status page is at {url}/
Ctrl-C stops the server and deletes the demo's files."""


@command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8080,
    show_default=True,
    help="0 takes any free one.",
)
@click.option(
    "--write-logs", metavar="DIR", type=Path, help="Only write the logs and the catalogue here."
)
def demo(port: int, write_logs: Path | None) -> None:
    """Make up a shop's logs, build two nights from them, and serve."""
    if write_logs:
        refuse(["--port"], "with --write-logs")
        days, catalogue = write_shop(write_logs)
        show(f"Wrote {len(days)} days of logs to {days[0].parent}, and {catalogue}.")
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="nightkv-demo-") as folder:
        root = Path(folder, "data")
        days, catalogue = write_shop(Path(folder))
        (sold_out := Path(folder, "sold-out.csv")).write_text("key\ntea-2\n")
        build(Load(), root / "sold-out", sold_out)
        for night, logs in enumerate((days[:-1], days), 1):
            say(f"Night {night}: {len(logs)} days of logs.")
            job, inputs = (
                Recommend(
                    catalogue_columns=["title"], facets=["aisle", "grade"], hide_from="sold-out"
                ),
                {"": logs, "catalogue": [catalogue]},
            )
            with showing_progress() as progress:
                live = build(
                    job, root / "shop", inputs, BuildOptions(f"night-{night}"), progress
                ).version

        def invite(url: str) -> None:
            show(
                _TO_TRY.format(
                    url=url, live=live, store=root / "shop", nightkv=shlex.quote(sys.argv[0])
                )
            )

        serve(root, ServerOptions(port=port), invite)
