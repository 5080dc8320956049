"""Lookups and scans from Python."""

import random
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import cdbx
import lmdb

from ...store import Store
from . import workloads
from .builds import PAIRS
from .harness import Bench, peer, report, report_costs, seconds
from .harness import run as run_command

_CALLS = 300_000


def run(bench: Bench) -> None:
    keys = bench.scaled(PAIRS)
    source = workloads.pairs(bench, keys)
    for title, costs in _beside_lmdb(bench, source, keys, "user/")[0].items():
        report_costs(f"{title}, {keys:,} pairs", "ns", costs)

    plain = Store(bench.folder / "out/ours/bench")
    packed = Store(workloads.pair_store(bench, source, "packed", "--compress", "zstd")).snapshot()
    rocks = bench.fresh("rocksdb")
    seconds(peer("rocksdb", "load", source, rocks))
    hits = _keys("user/", 0, keys, _CALLS)
    (listed := rocks / "keys").write_bytes(b"\n".join(map(b" ".join, hits)))
    rivals = {
        "nightkv --compress zstd": _timed(packed.get, hits),
        "RocksDB": lambda: float(run_command(peer("rocksdb", "get", listed, rocks))),
    }
    report_costs("get from a compressed store", "ns", bench.medians(rivals))
    sizes = {
        "nightkv --compress zstd": packed.manifest.size,
        "RocksDB": _size(rocks / "db"),
        "the raw data": sum(len(key) + len(value) for key, value in packed.scan()),
        "nightkv": plain.snapshot().manifest.size,
        "cdb": _size(bench.folder / "out/cdb"),
        "LMDB": _size(bench.folder / "out/lmdb"),
    }
    report_costs("size on disk", "bytes a key", {name: size / keys for name, size in sizes.items()})


def shapes(bench: Bench) -> None:
    """Other shapes than the usual pairs, as LMDB's time over nightkv's."""
    rows = []
    for name, source, keys, prefix in workloads.shapes(bench):
        measured, builds = _beside_lmdb(bench, source, keys, prefix)
        store = Store(bench.folder / "out/ours/bench")
        raw = sum(len(key) + len(value) for key, value in store.snapshot().scan())
        opening = _timed(lambda _, store=store: store.snapshot(), [range(100)])() / 1e6  # type: ignore[misc]
        rows.append(
            (
                name,
                *(
                    f"{costs['LMDB'] / costs['nightkv']:.2f}x"
                    for costs in (*measured.values(), builds)
                ),
                f"{(store.snapshot().manifest.size - raw) / keys:.1f}",
                f"{opening:.2f}",
            )
        )
    header = ("", "hit", "miss", "get_many", "scan", "scan 10", "build", "overhead B", "open ms")
    report("speed as a multiple of LMDB's", header, rows)


def _beside_lmdb(
    bench: Bench, source: Path, keys: int, prefix: str
) -> tuple[dict[str, dict[str, float]], dict[str, float]]:
    started = time.perf_counter()
    ours = Store(workloads.pair_store(bench, source, "ours")).snapshot()
    builds = {"nightkv": time.perf_counter() - started}
    lmdb_folder = bench.fresh("lmdb")
    builds["LMDB"] = seconds(peer("into_lmdb", "load", source, lmdb_folder))
    cdb_folder = bench.fresh("cdb")
    seconds(peer("into_cdb", source, cdb_folder))
    with ExitStack() as stack:
        database = stack.enter_context(lmdb.open(str(lmdb_folder), readonly=True, lock=False))
        held = stack.enter_context(database.begin())
        cursor = held.cursor()
        cdb = cdbx.CDB(stack.enter_context((cdb_folder / "pairs.cdb").open("rb")), mmap=True)
        largest = max(table.largest_value for table in ours.manifest.tables)
        calls = min(_CALLS, 2_000_000_000 // largest)
        hits, misses = _keys(prefix, 0, keys, calls), _keys(prefix, keys, 2 * keys, calls)
        assert ours.get_many(hits[0][:100]) == [held.get(key) for key in hits[0][:100]]
        batches = [[some[at : at + 100] for at in range(0, len(some), 100)] for some in hits]
        starts = [some[: calls // 10] for some in hits]

        def ten_from_lmdb(key: bytes) -> object:
            cursor.set_range(key)
            return list(islice(cursor.iternext(), 10))

        suites = {
            "get, hits": {
                "nightkv": _timed(ours.get, hits),
                "LMDB": _timed(held.get, hits),
                "cdb": _timed(cdb.get, hits),
            },
            "get, misses": {
                "nightkv": _timed(ours.get, misses),
                "LMDB": _timed(held.get, misses),
                "cdb": _timed(cdb.get, misses),
            },
            "get_many of 100, a key": {
                "nightkv": _timed(ours.get_many, batches, 100),
                "LMDB": _timed(cursor.getmulti, batches, 100),
            },
            "a full scan, a key": {
                "nightkv": _timed(lambda _: deque(ours.scan(), 0), [[0]], keys),
                "LMDB": _timed(lambda _: deque(held.cursor(), 0), [[0]], keys),
            },
            "a scan of 10 keys": {
                "nightkv": _timed(lambda key: list(islice(ours.scan(start=key), 10)), starts),
                "LMDB": _timed(ten_from_lmdb, starts),
            },
        }
        return {title: bench.medians(rivals) for title, rivals in suites.items()}, builds


def _keys(prefix: str, low: int, high: int, count: int) -> list[list[bytes]]:
    """Several lists, so that no round finds the last one's records in the processor's cache."""
    chance = random.Random(3)
    return [
        [f"{prefix}{chance.randrange(low, high)}".encode() for _ in range(count)] for _ in range(4)
    ]


def _timed(
    call: Callable[[Any], object], rounds: Sequence[Sequence[Any]], keys_a_call: int = 1
) -> Callable[[], float]:
    """Nanoseconds a key, once pages are mapped and first touches are past."""
    for arguments in rounds:
        _consume(map(call, arguments))
    turns = deque(rounds)

    def one_round() -> float:
        turns.rotate(-1)
        started = time.perf_counter_ns()
        _consume(map(call, turns[-1]))
        return (time.perf_counter_ns() - started) / len(turns[-1]) / keys_a_call

    return one_round


def _consume(results: Iterable[object]) -> None:
    deque(results, 0)


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
