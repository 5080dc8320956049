"""A shop's requests over HTTP, with users and arguments that vary from one to the next."""

import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl
import redis

from ...builder import publish_frame
from ...server import Reader
from . import resp, workloads, wrk
from .builds import EVENTS
from .harness import NIGHTKV, Bench, report_costs
from .harness import run as run_command
from .http import PEER, TOKEN, report_loads, servers_of

_USER, _ITEM = "u{users}", "i{items}"
_FIVE = "&".join([f"item={_ITEM}"] * 5)
_REQUESTS = {
    "a user": f"recommendations/{_USER}",
    "a user, n=10": f"recommendations/{_USER}?n=10",
    "similar, n=10": f"similar/{_ITEM}?n=10",
    "two exclusions": f"recommendations/{_USER}?n=10&exclude={_ITEM}&exclude={_ITEM}",
    "a basket of five": f"recommendations?n=10&{_FIVE}",
    "together, a cart of five": f"together?n=10&{_FIVE}",
    "where": f"recommendations/{_USER}?n=10&where=aisle:{{aisles}}",
    "two of today's clicks": f"recommendations/{_USER}?n=10&item={_ITEM}&item={_ITEM}",
}
_HIDING = "5% hidden, n=20"
_AISLES = 20


def run(bench: Bench) -> None:
    rows, root = bench.scaled(EVENTS), bench.fresh("shop")
    ranges = {"users": rows // workloads.EVENTS_A_USER, "items": workloads.ITEMS, "aisles": _AISLES}
    _build(bench, root, rows)
    ready_made = workloads.pair_store(bench, workloads.pairs(bench, ranges["users"]), "ready-made")
    with servers_of(bench, ready_made, root) as servers:
        paths = {name: f"/v1/plain/{path}" for name, path in _REQUESTS.items()}
        paths[_HIDING] = f"/v1/hiding/recommendations/{_USER}?n=20"
        rivals = {name: servers.load(servers.ours, _script(p, ranges)) for name, p in paths.items()}
        rivals[PEER] = servers.singles("user/", ranges["users"])[PEER]
        title = f"a shop's requests, on {rows:,} events with --top 50"
        report_loads(title, bench.interleaved(rivals))
        report_costs("private memory after all that", "MB", servers.megabytes())
        _beside_zunionstore(bench, root / "plain", rivals["a basket of five"])
    with Reader(root / "plain") as reader:
        users = [f"u{number * 7919 % ranges['users']}" for number in range(100_000)]
        keys = [f"user/{user}" for user in users]
        calls: dict[str, Callable[[], object]] = {
            "Reader.get": lambda: [reader.get(key) is None for key in keys],
            "Reader.recommendations, n=10": lambda: [
                not reader.recommendations(u, n=10) for u in users
            ],
        }
        for call in calls.values():  # to warm up
            call()
        timers = {name: partial(timeit.timeit, call, number=1) for name, call in calls.items()}
        report_costs("100,000 calls from Python", "seconds", bench.medians(timers))


def _beside_zunionstore(bench: Bench, store: Path, basket: Callable[[], wrk.Load]) -> None:
    """Redis sums rows of 100 neighbours, where ours have 200, and sends none of the result."""
    with (
        resp.redis_server(bench, "redis") as (pid, port),
        Reader(store) as reader,
        redis.Redis("127.0.0.1", port) as client,
    ):
        for item in range(workloads.ITEMS):
            entries = reader.similar(f"i{item}", 100)["items"]
            client.zadd(f"i:{item:012}", {entry["item"]: entry["score"] for entry in entries})
        union = ["ZUNIONSTORE", "basket", "5", *[f"i:{resp.RANDOM}"] * 5]

        def ours() -> float:
            done = basket()
            return 1e6 * done.cpu_seconds / done.requests

        def theirs() -> float:
            return 1e6 / resp.load(pid, port, workloads.ITEMS, 10_000, union)[1]

        rivals = {"nightkv": ours, "Redis, by ZUNIONSTORE": theirs}
        report_costs("a basket of five", "µs of CPU", bench.medians(rivals))


def _build(bench: Bench, root: Path, rows: int) -> None:
    number = pl.int_range(workloads.ITEMS)
    items = pl.select(item_id=pl.format("i{}", number), aisle=number.hash() % _AISLES)
    catalogue = bench.fresh("catalogue") / "items.csv"
    items.write_csv(catalogue)
    publish_frame(items.gather_every(20, 7), root / "sold-out", "item_id")
    # A user's events of ten days stand for an order.
    logs = pl.scan_csv(workloads.events(bench, rows) / "*.csv")
    order = pl.col("user_id") + pl.col("timestamp").str.head(9)
    events = catalogue.with_name("events.parquet")
    logs.with_columns(order_id=order).sink_parquet(events)
    usual = events, "--top", 50, "--catalogue", catalogue, "--facets", "aisle", "--no-tune"
    run_command([NIGHTKV, "build", "recommend", root / "plain", *usual])
    run_command([NIGHTKV, "build", "recommend", root / "hiding", *usual, "--hide-from", "sold-out"])


def _script(path: str, ranges: dict[str, int]) -> str:
    """Each `{name}` becomes a random number of that range."""
    names = [part.partition("}")[0] for part in path.split("{")[1:]]
    numbers = "".join(f", math.random(0, {ranges[name] - 1})" for name in names)
    request = wrk.get(path.format_map(dict.fromkeys(ranges, "%d")), TOKEN)
    return f"request = function() return string.format({wrk.quoted(request)}{numbers}) end"
