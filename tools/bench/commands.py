"""Small commands, as whole processes."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from . import workloads
from .builds import PAIRS
from .harness import NIGHTKV, Bench, report_costs, seconds
from .harness import run as run_command


def run(bench: Bench) -> None:
    store = workloads.pair_store(
        bench, workloads.pairs(bench, bench.scaled(PAIRS)), "ours", "--version", "large"
    )
    small = workloads.pairs(bench, 1_000)
    run_command([NIGHTKV, "build", "load", store, small, "--version", "small", "--force"])

    def rollback() -> float:
        run_command([NIGHTKV, "publish", store, "small"])
        return seconds([NIGHTKV, "rollback", store, "--no-hold"])

    rivals: dict[str, Callable[[], float]] = {
        'python -c "import click"': partial(seconds, [sys.executable, "-c", "import click"]),
        "rollback": rollback,
        "get": partial(seconds, [NIGHTKV, "get", store, "user/1"]),
        "versions": partial(seconds, [NIGHTKV, "versions", store]),
        "--help": partial(seconds, [NIGHTKV, "--help"]),
    }
    times = replace(bench, rounds=7 * bench.rounds).medians(rivals)
    report_costs("commands", "ms", {name: 1000 * took for name, took in times.items()})

    logs = workloads.events(bench, 1_000)
    builds = {
        job: lambda job=job: seconds([NIGHTKV, "build", job, bench.fresh("ours"), logs])
        for job in ("top", "recommend")
    }
    report_costs("builds of 1,000 events", "seconds", bench.medians(builds))
