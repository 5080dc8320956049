from collections.abc import Callable
from pathlib import Path

import click

from . import (
    accuracy,
    beyond_memory,
    builds,
    clients,
    commands,
    http,
    lookups,
    resp,
    scale,
    shop,
    shuffles,
    soak,
    whole_stores,
)
from .fuzzing import loop
from .harness import Bench

USUAL: dict[str, Callable[[Bench], None]] = {
    "http": http.run,
    "shop": shop.run,
    "redis": resp.run_all,
    "onto": resp.onto,
    "recommend": builds.recommend,
    "tuned": builds.tuned,
    "top": builds.top,
    "records": builds.records,
    "nightly": builds.nightly,
    "small-files": builds.small_files,
    "load": builds.load,
    "lookups": lookups.run,
    "cold": beyond_memory.multi_get,
    "commands": commands.run,
    "clients": clients.run,
    "whole-stores": whole_stores.run,
    "scale": scale.run,
    "spark": builds.spark,
}
ON_REQUEST: dict[str, Callable[[Bench], None]] = {
    "shapes": lookups.shapes,
    "http-shapes": http.shapes,
    "shuffles": shuffles.run,
    "accuracy": accuracy.run,
    "soak": soak.run,
    "beyond-memory": beyond_memory.serving,
    "fuzz": loop.run,
}
SUITES = USUAL | ON_REQUEST


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option("--rounds", default=3, show_default=True, help="Each figure is the median of these.")
@click.option(
    "--size", default=1.0, show_default=True, help="Scales the workloads: 0.1 is a tenth."
)
@click.option(
    "--folder",
    type=Path,
    default="build/bench",
    show_default=True,
    help="For workloads, which are kept.",
)
@click.option("--data", type=Path, help="The folder of public data sets, for `accuracy`.")
def main(
    suites: tuple[str, ...], rounds: int, size: float, folder: Path, data: Path | None
) -> None:
    """Run the named suites; by default the usual ones."""
    folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(folder.absolute(), rounds, size, data)
    for name in suites or USUAL:
        SUITES[name](bench)


main()
