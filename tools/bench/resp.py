"""Redis's protocol, beside Redis and Valkey. Each server has one core, and the load the other."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

import polars as pl

from ...server.waiting import wait_until_served
from ...store import Store
from . import workloads, wrk
from .builds import PAIRS
from .harness import (
    NIGHTKV,
    ON_ONE_CORE,
    Bench,
    cpu_seconds,
    free_port,
    memory_of,
    peer,
    report,
    report_costs,
    run,
    seconds,
    service,
    with_warm_files,
)

_PROGRAMS = Path("build/programs")  # where `make bench` puts conda-forge's servers
RANDOM = "__rand_int__"  # redis-benchmark writes twelve digits in its place
_FIELDS = [f"feature_{number}" for number in range(3, 50, 10)]


def run_all(bench: Bench) -> None:
    keys, rows = bench.scaled(PAIRS), bench.scaled(200_000)
    pairs, features = _padded(bench, keys), workloads.features(bench, rows)
    root = bench.fresh("redis")
    run([NIGHTKV, "build", "load", root / "f", features])
    with ExitStack() as stack:
        http, port = free_port(), free_port()
        command = [*ON_ONE_CORE, NIGHTKV, "serve", root, "--port", http, "--redis-port", port]
        servers = {"nightkv": (stack.enter_context(service(command, port)).pid, port)}
        servers |= {n: stack.enter_context(redis_server(bench, n)) for n in ("redis", "valkey")}

        def ours() -> float:
            shutil.rmtree(root / "s", ignore_errors=True)
            took = seconds([NIGHTKV, "build", "load", root / "s", pairs, "--value", "value"])
            started = perf_counter()
            wait_until_served(Store(root / "s"), [f"http://127.0.0.1:{http}"], 60, None, None)
            return took + perf_counter() - started

        def theirs(name: str) -> float:
            run([program("redis", "cli"), "-p", servers[name][1], "flushall", "sync"])
            return seconds(_pipe(pairs, "s:", servers[name][1]))

        loads = {f"Polars into {name}": partial(theirs, name) for name in ("redis", "valkey")}
        title = f"from Parquet to being served, {keys:,} pairs"
        report_costs(title, "seconds", bench.medians({"nightkv": ours} | loads))
        report(
            "memory in MB, of all of a server's processes",
            ("", "private", "page cache"),
            [
                (
                    n,
                    *(
                        f"{b / 1e6:,.0f}"
                        for b in memory_of(pid, root / "s" if n == "nightkv" else None)
                    ),
                )
                for n, (pid, _) in servers.items()
            ],
        )
        sizes = {"nightkv's tables": Store(root / "f").snapshot().manifest.size / 1e6}
        for name in ("redis", "valkey"):
            before = _used_memory(servers[name][1])
            run(_pipe(features, "f:", servers[name][1]))
            sizes[f"{name}'s hashes"] = (_used_memory(servers[name][1]) - before) / 1e6
        report_costs(f"{rows:,} rows of 50 fields", "MB", sizes)

        key, hmget = f"s:user/{RANDOM}", ["HMGET", f"f:{RANDOM}", *_FIELDS]
        for title, among, each, count, words in (
            ("GET", keys, 1, 300_000, ["GET", key]),
            ("GET, 16 to a pipeline", keys, 1, 1_600_000, ["-P", "16", "GET", key]),
            ("MGET of 100", keys, 100, 20_000, ["MGET", *[key] * 100]),
            ("HMGET of 5 of 50 fields", rows, 1, 300_000, hmget),
            ("HMGET, 16 to a pipeline", rows, 1, 1_000_000, ["-P", "16", *hmget]),
        ):
            rivals = {n: partial(load, *s, among, count, words) for n, s in servers.items()}
            if words is hmget:
                script = wrk.single(f"/v1/f/keys/%012d?fields={','.join(_FIELDS)}", rows)
                rivals["nightkv, HTTP ?fields="] = partial(
                    _http, bench, servers["nightkv"][0], http, script
                )
            rivals["nightkv"] = partial(with_warm_files, root, rivals["nightkv"])
            _report(bench, title, each, dict(rivals))


def onto(bench: Bench) -> None:
    for size in (330, 20):
        keys = bench.scaled(10 * PAIRS)
        whole = workloads.pairs(bench, keys, size)
        base, folder = workloads.pair_store(bench, whole, "base"), bench.fresh("changes")
        is_changed = pl.col("key").hash(1) % 100 == 0
        after = pl.scan_parquet(whole).with_columns(
            value=pl.when(is_changed)
            .then("value")
            .otherwise(None)
            .str.reverse()
            .fill_null(pl.col("value"))
        )
        after.sink_parquet(folder / "after.parquet")
        after.filter(is_changed).sink_parquet(folder / "changes.parquet")

        def build(name: str, *arguments: object, base: Path = base) -> float:
            run(["cp", "-al", base, store := bench.fresh(name) / "store"])
            return seconds([NIGHTKV, "build", "load", store, "--value", "value", *arguments])

        rivals: dict[str, Callable[[], float]] = {
            "--onto live": partial(build, "onto", folder / "changes.parquet", "--onto", "live"),
            "a whole load": partial(build, "whole", folder / "after.parquet"),
        }
        title = f"1% of {keys:,} keys changed, values of {size} bytes"
        report_costs(title, "seconds", bench.medians(rivals))
        stores = (Store(bench.folder / "out" / name / "store") for name in ("onto", "whole"))
        assert len({store.snapshot().fingerprint for store in stores}) == 1, "the tables differ"


def _padded(bench: Bench, keys: int) -> Path:
    number = pl.col("key").str.strip_prefix("user/").str.zfill(12)
    pairs = pl.scan_parquet(workloads.pairs(bench, keys)).with_columns(key="user/" + number)
    path = bench.fresh("padded") / "pairs.parquet"
    pairs.sink_parquet(path)
    return path


def program(name: str, part: str) -> Path:
    return (_PROGRAMS / f"{name}-server/bin/{name}-{part}").absolute()


@contextmanager
def redis_server(bench: Bench, name: str) -> Iterator[tuple[int, int]]:
    port = free_port()
    command = [program(name, "server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with service([*ON_ONE_CORE, *command], port, cwd=bench.folder) as server:
        yield server.pid, port


def _used_memory(port: int) -> int:
    told = run([program("redis", "cli"), "-p", port, "info", "memory"])
    return int(re.findall(r"used_memory:(\d+)", told)[0])


def _pipe(source: Path, prefix: str, port: int) -> list[object]:
    return [*peer("into_redis", source, prefix, program("redis", "cli"), port)]


def load(pid: int, port: int, keys: int, count: int, words: list[str]) -> tuple[float, float]:
    """Commands a second, and for each of the server's CPU-seconds."""
    command = ["taskset", "-c", "1", program("redis", "benchmark"), "-p", port, "-c", 64, "--csv"]
    before = cpu_seconds(pid)
    told = run([*command, "-r", keys, "-n", count, *words])  # it fails on any error reply
    return float(re.findall(r'","([\d.]+)"', told)[0]), count / (cpu_seconds(pid) - before)


def _http(bench: Bench, pid: int, port: int, script: str) -> tuple[float, float]:
    before, done = cpu_seconds(pid), wrk.load(bench.folder, script, port, 4)
    assert not done.bad_statuses
    return done.rate, done.requests / (cpu_seconds(pid) - before)


def _report(
    bench: Bench, title: str, keys: int, rivals: dict[str, Callable[[], tuple[float, float]]]
) -> None:
    results = {
        name: [keys * median(figures) for figures in zip(*rounds, strict=True)]
        for name, rounds in bench.interleaved(rivals).items()
    }
    best = list(map(max, results["redis"], results["valkey"], strict=True))
    rows = [
        (name, f"{rate:,.0f}", f"{rate / best[0]:.2f}x", f"{work:,.0f}", f"{work / best[1]:.2f}x")
        for name, (rate, work) in results.items()
    ]
    report(title, ("", "keys/s", "ratio", "keys a CPU-second", "ratio"), rows)
