"""The commands that read a whole version, beside the plainest tools for the same bytes."""

import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl

from . import workloads
from .builds import PAIRS
from .harness import NIGHTKV, Bench, Command, peer, report_costs, seconds
from .harness import run as run_command


def run(bench: Bench) -> None:
    keys = bench.scaled(10 * PAIRS)
    source = workloads.pairs(bench, keys, 20)
    store = workloads.pair_store(bench, source, "whole", "--version", "v1")
    lmdb = bench.fresh("lmdb")
    run_command(peer("into_lmdb", "load", source, lmdb))
    changes = pl.scan_parquet(source).gather_every(100).with_columns(pl.col("value").str.reverse())
    changed = bench.fresh("changes") / "changes.parquet"
    changes.sink_parquet(changed)
    run_command([NIGHTKV, "build", "load", store, changed, "--value", "value", "--onto", "live"])
    tables = sorted(store.glob("versions/*/*.sst"))

    def copy() -> float:
        return seconds([NIGHTKV, "copy", store, bench.fresh("copy") / "store"])

    def forget() -> float:
        run_command(["cp", "-al", store, target := bench.fresh("copy") / "store"])
        return seconds([NIGHTKV, "forget", target, "user/7"])

    def dump(*command: object) -> Callable[[], float]:
        return partial(_into_nothing, command)

    pairs: dict[str, dict[str, Callable[[], float]]] = {
        "dump": {"nightkv": dump(NIGHTKV, "dump", store), "mdb_dump": dump("mdb_dump", "-p", lmdb)},
        "diff, 1% changed": {
            "nightkv": dump(NIGHTKV, "diff", store),
            "mdb_dump, of one version": dump("mdb_dump", "-p", lmdb),
        },
        "verify, two versions": {
            "nightkv": dump(NIGHTKV, "verify", store),
            "xxhsum": dump("xxhsum", "-H2", *tables),
        },
        "copy, two versions": {
            "nightkv": copy,
            "cp and sync": partial(_copied, bench, store),
        },
        "forget one key, in two versions": {
            "nightkv": forget,
            "cp and sync": partial(_copied, bench, store),
        },
    }
    for title, rivals in pairs.items():
        report_costs(f"{title}, {keys:,} keys", "seconds", bench.medians(rivals))


def _into_nothing(command: Command) -> float:
    started = time.perf_counter()
    quiet = subprocess.DEVNULL
    subprocess.run(list(map(str, command)), stdout=quiet, stderr=quiet, check=True)
    return time.perf_counter() - started


def _copied(bench: Bench, store: Path) -> float:
    return seconds(["sh", "-c", 'cp -r "$0" "$1" && sync', store, bench.fresh("copy") / "store"])
