from typing import Any

import click

from ..console import show, show_json, table
from ..parameters import SHARE
from ..usage import command, refuse
from . import build_options as shared


@command()
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option(
    "--test", metavar="FILE", multiple=True, help="Test on these events, not on the latest."
)
@click.option(
    "--test-share",
    type=SHARE,
    default="20%",
    show_default=True,
    help="How many of the latest to test on.",
)
@click.option(
    "--top",
    type=click.IntRange(1, 10_000),
    default=20,
    show_default=True,
    help="The length of the lists to measure.",
)
@shared.recommend_options
@shared.reading_options
@shared.running_options
def evaluate(
    inputs: tuple[str, ...], test: tuple[str, ...], test_share: float, as_json: bool, **given: Any
) -> None:
    """Measure the recommender beside its baselines, on events that it has not seen.

    Example: nightkv evaluate logs/
    """
    from ... import builder
    from ..progress import showing_progress

    if not 0 < test_share < 100:
        raise click.BadParameter("it lies between 0% and 100%", param_hint="--test-share")
    if test:
        refuse(["--test-share"], "with --test")
    options = shared.take_build_options(given)
    sources = (
        {"": list(inputs)} | shared.take_catalogue(given) | ({"test": list(test)} if test else {})
    )
    with showing_progress() as progress:
        result = builder.evaluate(
            builder.Recommend(**given), sources, options, progress, test_share / 100
        )
    if as_json:
        show_json(result)
        return
    show(f"Tested on {result['split']}: {result['users']:,} known users with new items.")
    header = ("METHOD", f"RECALL@{result['top']}", f"NDCG@{result['top']}", "COVERAGE")
    rows = [
        (name, *(f"{v:.4f}" for v in scores.values())) for name, scores in result["methods"].items()
    ]
    show(table([header, *rows], right=(1, 2, 3)))
