"""Recall@20 on public data, beside `implicit`. `docs/figures.md` gives the layout of the data."""

from pathlib import Path
from typing import Any

import numpy as np
from msgspec import json
from scipy.sparse import csr_matrix, save_npz

from ...builder import BuildOptions, InputOptions, Recommend, evaluate, open_flow
from ...builder.jobs.recommend.evaluation import split_for_test
from ...builder.jobs.recommend.histories import Histories
from .harness import Bench, peer, report
from .harness import run as run_command

_TOP = 20
_RATINGS = InputOptions(separator="::", columns=("user", "item", "rating", "timestamp"))
_SETS = {
    "Gowalla": ({"": "gowalla/train.tsv.gz", "test": "gowalla/test.tsv.gz"}, InputOptions()),
    "Online Retail": ({"": "online-retail"}, InputOptions()),
    "MovieTweetings": ({"": "movietweetings/ratings.dat"}, _RATINGS),
}


def run(bench: Bench) -> None:
    if not bench.data:
        raise SystemExit("Give the folder of the data sets with --data.")
    rows, names = [], ("nightkv", "ALS", "item-item", "trending", "popular")
    for name, (paths, reading) in _SETS.items():
        inputs = {role: bench.data / path for role, path in paths.items()}
        options = BuildOptions(reading=reading)
        result = evaluate(Recommend(top=_TOP), inputs, options)
        recalls = {method: facts["recall"] for method, facts in result["methods"].items()}
        recalls |= _of_implicit(bench, inputs, options)
        rows.append((name, f"{result['users']:,}", *(recalls.get(each, "-") for each in names)))
    report(f"recall@{_TOP}", ("", "users", *names), rows)


def _of_implicit(bench: Bench, inputs: dict[str, Path], options: BuildOptions) -> dict[str, float]:
    """On the same rows and test users. Its best setting is chosen on the test, in its favour."""
    job = Recommend()
    with open_flow(job, inputs, options) as flow:
        events, maker, _ = split_for_test(job, flow, 0.2)
        blocks = Histories.in_blocks(maker.apply(events.by_user).keep().frames())
        rows = Histories.joined([histories for _, histories in blocks])

    def matrix(flags: Any) -> Any:
        cells = rows.each_row(np.arange(rows.users))[flags], rows.item[flags]
        return csr_matrix(
            (np.ones(flags.sum(), np.float32), cells), (rows.users, maker.summary.item_count)
        )

    folder = bench.fresh("implicit")
    matrices = {"liked": rows.weight > 0, "barred": rows.barred, "wanted": rows.wanted}
    for name, flags in matrices.items():
        save_npz(folder / name, matrix(flags))
    return json.decode(run_command(peer("implicit_models", folder, _TOP)), type=dict[str, float])
