"""Recall@20 with default settings on public data. `docs/figures.md` gives the layout."""

import json

from .harness import NIGHTKV, Bench, report
from .harness import run as run_command

_SETS = {
    "Gowalla": "gowalla/train.tsv.gz --test gowalla/test.tsv.gz",
    "Online Retail": "online-retail",
    "MovieTweetings": "movietweetings/ratings.dat --separator ::"
    " --columns user,item,rating,timestamp",
}


def run(bench: Bench) -> None:
    if not bench.data:
        raise SystemExit("Give the folder of the data sets with --data.")
    rows = []
    for name, arguments in _SETS.items():
        result = json.loads(
            run_command([NIGHTKV, "evaluate", "--json", *arguments.split()], cwd=bench.data)
        )
        methods = result["methods"]
        recalls = (
            methods.get(method, {}).get("recall", "-")
            for method in ("nightkv", "popular", "trending")
        )
        rows.append((name, f"{result['users']:,}", *recalls))
    report("recall@20", ("", "users", "nightkv", "popular", "trending"), rows)
