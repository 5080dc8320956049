"""Lookups that wait for the disk, and what they do to those that need not."""

import os
import random
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import polars as pl

from ...server.waiting import wait_until_served
from ...store import Manifest, NightkvError, Store, clock
from ...store.gates.gates import Gates
from ...store.log.record import Release
from ...store.releases.draft import Draft
from ...store.table.writer import hash_keys, write_table
from . import workloads
from .builds import PAIRS
from .harness import (
    NIGHTKV,
    Bench,
    free_port,
    peer,
    report,
    report_costs,
    run,
    service,
)
from .resp import RANDOM, program

_BATCHES = 30  # after many more, too much of the pairs would be in memory again
_VALUE_BYTES = 1_000
_SHARDS = 64
_HOT_KEYS = 20_000


def multi_get(bench: Bench) -> None:
    """From Python, with nothing but the indexes that each keeps for itself in memory."""
    keys = bench.scaled(PAIRS)
    source = workloads.pairs(bench, keys)
    store = Store(workloads.pair_store(bench, source, "cold"))
    rocks = bench.fresh("rocksdb")
    run(peer("rocksdb", "load", source, rocks))
    chance = random.Random(1)
    batches = [[b"user/%d" % chance.randrange(keys) for _ in range(100)] for _ in range(_BATCHES)]
    (listed := rocks / "keys").write_bytes(b"\n".join(map(b" ".join, batches)))

    def ours() -> float:
        _evict(Path(store.location))
        with store.snapshot() as snapshot:
            started = time.perf_counter()
            for batch in batches:
                assert all(snapshot.get_many(batch))
            return 1000 * (time.perf_counter() - started) / len(batches)

    def theirs() -> float:
        _evict(rocks / "db")
        return float(run(peer("rocksdb", "multi-get", listed, rocks)))

    rivals = {"nightkv": ours, "RocksDB": theirs}
    report_costs("a cold multi-get of 100", "ms", bench.medians(rivals))


def serving(bench: Bench) -> None:
    """Over Redis's protocol, on two versions that are each larger than this machine's memory."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    keys = bench.scaled(memory * 21 // 20 // _VALUE_BYTES)
    root = bench.fresh("beyond")
    store = Store(root / "s")
    for version in ("old", "new"):
        _stage(store, version, keys)
    _make_live(store, "old")
    size = f"{store.manifest('old').size / 1e9:.1f} GB, with {memory / 1e9:.1f} GB of memory"
    http, port = free_port(), free_port()
    server = [f"http://127.0.0.1:{http}"]
    with service([NIGHTKV, "serve", root, "--port", http, "--redis-port", port], port) as process:
        wait_until_served(store, server, 3600, None, None)
        _p99(port, 10 * _HOT_KEYS)  # to warm up
        rivals = {
            "warm multi-gets of 1,000": partial(_p99_beside, port, _HOT_KEYS),
            "cold ones": partial(_p99_beside, port, keys),
        }
        report_costs(f"p99 of hot lookups on {size}, beside", "ms", bench.medians(rivals))

        phases = {"before": [_p99(port) for _ in range(10)], "while it is checked": []}
        _make_live(store, "new")
        while not _is_served(store, server):
            phases["while it is checked"].append(_p99(port))
        phases["after the swap"] = [_p99(port) for _ in range(10)]
        assert process.poll() is None
    rows = [(name, len(p), f"{median(p):.2f}", f"{max(p):.2f}") for name, p in phases.items() if p]
    report("p99 in ms over a swap", ("", "runs", "median", "worst"), rows)
    shutil.rmtree(root)


def _stage(store: Store, version: str, keys: int) -> None:
    """Without the builder, whose scratch files would need as much disk again."""
    names = pl.select(key="k" + pl.int_range(keys).cast(pl.String).str.zfill(12))["key"]
    rows = names.cast(pl.Binary).to_frame().with_columns(hash_keys(names))
    value = pl.lit(os.urandom(_VALUE_BYTES))
    shard_of = pl.col("hash") // ((1 << 64) // _SHARDS)
    with Draft(store, version) as draft:
        tables = [
            write_table(
                draft.folder, shard, [rows.filter(shard_of == shard).with_columns(value=value)]
            )
            for shard in range(_SHARDS)
        ]
        manifest = Manifest(version, clock.stamp(), "bytes", tables)
        draft.finish(manifest, Gates(), force=True, publish=False)
    _evict(Path(store.location))


def _make_live(store: Store, version: str) -> None:
    """As a build on another machine would: `publish` would read all of it here first."""

    def change(release: Release) -> None:
        release.make_live(version)
        release.describe("publish")

    store.log.change(change)


def _is_served(store: Store, servers: list[str]) -> bool:
    try:
        wait_until_served(store, servers, 0.05, None, None)
    except NightkvError:
        return False
    return True


def _evict(folder: Path) -> None:
    os.sync()
    for file in folder.rglob("*.sst"):
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _client(port: int, among: int, count: int, *words: str) -> list[str]:
    options = ["-p", port, "-c", 1, "--csv", "-r", among, "-n", count]
    return list(map(str, [program("redis", "benchmark"), *options, *words]))


def _p99(port: int, count: int = 10_000) -> float:
    """Of GETs among the hot keys, one at a time, in milliseconds."""
    told = run(_client(port, _HOT_KEYS, count, "GET", f"s:k{RANDOM}"))
    names, figures = (line.replace('"', "").split(",") for line in told.splitlines())
    return float(figures[names.index("p99_latency_ms")])


def _p99_beside(port: int, among: int) -> float:
    with _running(_client(port, among, 100_000, "MGET", *[f"s:k{RANDOM}"] * 1_000)):
        return _p99(port)


@contextmanager
def _running(command: list[str]) -> Iterator[None]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdout=quiet, stderr=quiet) as process:
        try:
            time.sleep(0.2)
            yield
            assert process.poll() is None
        finally:
            process.terminate()
