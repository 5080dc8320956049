"""Builds, as whole processes."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import lmdb

from ...store import Store
from . import workloads
from .harness import NIGHTKV, Bench, peer, report_costs, run, seconds

EVENTS, PAIRS = 10_000_000, 2_000_000
TOP = ("--key", "user_id", "--item", "item_id")
_PAGES = ("--key", "client", "--item-pattern", "^/p/(.+)")
UNTUNED = ("--no-tune", "--neighbours", "100")
_RECOMMENDER = "Polars + sparse_dot_topn + LMDB"
SPARK = {
    "SPARK_LOCAL_IP": "127.0.0.1",
    "PYSPARK_SUBMIT_ARGS": "--driver-memory 4g --conf spark.ui.enabled=false pyspark-shell",
}


def recommend(bench: Bench) -> None:
    rows = bench.scaled(EVENTS)
    logs = workloads.events(bench, rows)
    for top in (10, 50):
        rivals = {
            "nightkv, untuned": _ours(bench, "recommend", logs, *UNTUNED, "--top", top),
            _RECOMMENDER: _theirs(bench, "into_lmdb", f"recommend_{top}", logs),
        }
        title = f"build recommend --top {top}, {rows:,} events"
        report_costs(title, "seconds", bench.medians(rivals))


def tuned(bench: Bench) -> None:
    rows = bench.scaled(EVENTS)
    logs = workloads.events(bench, rows)
    news = sorted(workloads.events(bench, rows // 10).iterdir())

    def night(number: int) -> float:
        """The nights take turns in order, and each later one brings a hundredth more."""
        store = bench.folder / "out/nights" if number else bench.fresh("nights")
        return seconds([NIGHTKV, "build", "recommend", store, logs, *news[:number]])

    rivals: dict[str, Callable[[], float]] = {
        _RECOMMENDER: _theirs(bench, "into_lmdb", "recommend_10", logs),
        **{f"nightkv, night {number + 1}": partial(night, number) for number in range(3)},
    }
    report_costs(f"build recommend with tuning, {rows:,} events", "seconds", bench.medians(rivals))


def top(bench: Bench) -> None:
    rows = bench.scaled(EVENTS)
    logs = workloads.events(bench, rows)
    rivals = {
        "nightkv": _ours(bench, "top", logs, *TOP),
        "Spark SQL, local[2]": _theirs(bench, "top_spark_sql", "local[2]", logs),
        "DuckDB + LMDB": _theirs(bench, "into_lmdb", "top_duckdb", logs),
        "Polars + LMDB": _theirs(bench, "into_lmdb", "top_polars", logs),
    }
    report_costs(f"build top, {rows:,} events", "seconds", bench.medians(rivals))
    _check_same_results(bench)


def small_files(bench: Bench) -> None:
    rows, files = bench.scaled(1_000_000), bench.scaled(10_000)
    for sender, options in (("Firehose", TOP), ("CloudFront", _PAGES)):
        logs = workloads.delivered(bench, rows, files, sender)
        more = workloads.delivered(bench, 10 * rows, 10 * files, sender)
        again = [NIGHTKV, "build", "top", bench.folder / "out/ours", logs, *options]
        rivals: dict[str, Callable[[], float]] = {
            "Polars + LMDB": _theirs(bench, "into_lmdb", f"top_{sender.lower()}", logs),
            "nightkv, ten times the files": _ours(bench, "top", more, *options),
            "nightkv": _ours(bench, "top", logs, *options),
            "nightkv, from the ledger": partial(seconds, again),
        }
        title = f"build top, {rows:,} events in {files:,} files from {sender}"
        report_costs(title, "seconds", bench.medians(rivals))
        _check_same_results(bench)


def _check_same_results(bench: Bench) -> None:
    with (
        lmdb.open(str(bench.folder / "out/theirs"), readonly=True) as theirs,
        theirs.begin() as read,
    ):
        ours = Store(bench.folder / "out/ours").snapshot().scan()
        assert all(a == b for a, b in zip(ours, read.cursor(), strict=True)), "the results differ"


def spark(bench: Bench) -> None:
    rows = bench.scaled(EVENTS)
    logs, master = workloads.events(bench, rows), "local-cluster[2,1,2048]"
    rivals = {
        "nightkv --engine spark": _ours(bench, "top", logs, *TOP, "--spark-master", master),
        "Spark SQL": _theirs(bench, "top_spark_sql", master, logs),
    }
    report_costs(f"build top on {master}, {rows:,} events", "seconds", bench.medians(rivals))


def records(bench: Bench) -> None:
    rows = bench.scaled(EVENTS)
    logs = workloads.events(bench, rows)
    job = Path(__file__).with_name("count_job.py")
    rivals = {
        "nightkv": _ours(bench, str(job), logs),
        "mrjob, local runner": _theirs(
            bench, "count_mrjob", "-r", "local", "--no-cat-output", logs, "-o"
        ),
    }
    report_costs(f"a record-at-a-time job, {rows:,} events", "seconds", bench.medians(rivals))


def nightly(bench: Bench) -> None:
    for width in ("narrow", "wide"):
        rows = bench.scaled(EVENTS)
        logs = workloads.daily_json(bench, rows, wide=width == "wide")
        rivals: dict[str, Callable[[], float]] = {
            "one new day after 29": partial(_with_one_new_day, bench, sorted(logs.iterdir())),
            "all 30, cold": _ours(bench, "top", logs, *TOP),
        }
        title = f"build top, {rows:,} {width} events as gzipped JSON Lines"
        report_costs(title, "seconds", bench.medians(rivals))


def load(bench: Bench) -> None:
    keys = bench.scaled(PAIRS)
    source = workloads.pairs(bench, keys)
    rivals = {
        "nightkv": _ours(bench, "load", source, "--value", "value"),
        "LMDB": _theirs(bench, "into_lmdb", "load", source),
        "cdb": _theirs(bench, "into_cdb", source),
        "RocksDB's SST writer": lambda: seconds(
            peer("rocksdb", "load-uncompressed", source, bench.fresh("theirs"))
        ),
    }
    report_costs(
        f"build load, {keys:,} pairs from unsorted Parquet", "seconds", bench.medians(rivals)
    )


def _with_one_new_day(bench: Bench, days: list[Path]) -> float:
    command = [NIGHTKV, "build", "top", bench.fresh("ours"), *TOP]
    run([*command, *days[:-1]])
    return seconds([*command, *days])


def _ours(bench: Bench, job: str, *arguments: object) -> Callable[[], float]:
    """Into a new store each time, so the ledger is empty and is being filled."""
    return lambda: seconds(
        [NIGHTKV, "build", job, bench.fresh("ours"), *arguments], env=os.environ | SPARK
    )


def _theirs(bench: Bench, script: str, *arguments: object) -> Callable[[], float]:
    environment = os.environ | SPARK
    return lambda: seconds(peer(script, *arguments, bench.fresh("theirs")), env=environment)
