from typing import Any

import click

from ..console import show, show_json, table
from ..parameters import SHARE
from ..usage import as_dict, command, refuse
from . import build_options as shared
lazy from ... import builder
lazy from ..progress import showing_progress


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
@shared.compare_option
@shared.recommend_options
@shared.reading_options
@shared.running_options
def evaluate(
    inputs: tuple[str, ...], test: tuple[str, ...], test_share: float, as_json: bool, **given: Any
) -> None:
    """Measure the recommender beside its baselines, on events that it has not seen.

    Example: nightkv evaluate logs/
    """
    if not 0 < test_share < 100:
        raise click.BadParameter("it lies between 0% and 100%", param_hint="--test-share")
    if test:
        refuse(["--test-share"], "with --test")
    compare = as_dict("--compare", given.pop("compare"))
    options = shared.take_build_options(given)
    sources = (
        {"": list(inputs)} | shared.take_catalogue(given) | ({"test": list(test)} if test else {})
    )
    with showing_progress() as progress:
        result = builder.evaluate(
            builder.Recommend(**given), sources, options, progress, test_share / 100, compare
        )
    if as_json:
        show_json(result)
        return
    top, wanted = result["top"], "new items and repeats" if result["with_repeats"] else "new items"
    show(f"Tested on {result['split']}: {result['users']:,} known users with {wanted}.")
    rows = [
        (name, *(f"{scores[n]:.4f}" for n in ("recall", "interval", "ndcg", "coverage")))
        for name, scores in result["methods"].items()
    ]
    if rows:
        header = ("METHOD", f"RECALL@{top}", "± (95%)", f"NDCG@{top}", "COVERAGE")
        show(table([header, *rows], right=(1, 2, 3, 4)))
    if gain := result.get("difference"):
        show(f"Compared, user by user: recall {gain['recall']:+.4f} ± {gain['interval']:.4f}.")
    if again := result.get("again"):
        show(f"Repeats: `again` has recall {again['recall']:.4f} for {again['users']:,} users.")
    for name, task in result["tasks"].items():
        show(
            f"{name.capitalize()}: hit rate {task['hit_rate']:.4f} and MRR {task['mrr']:.4f} in "
            f"{task['cases']:,} cases; the popular items hit {task['popular']:.4f}."
        )
