"""One call at a time from Python: `Client` beside redis-py, each with its usual server."""

import os
import random
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import redis
from msgspec import json

from ...server import Client
from . import workloads
from .builds import PAIRS
from .harness import Bench, report_costs
from .http import servers_of


def run(bench: Bench) -> None:
    count, chance = bench.scaled(PAIRS), random.Random(1)
    store = workloads.pair_store(
        bench, workloads.pairs(bench, count), "http", "--value-type", "json"
    )
    users = [str(chance.randrange(count)) for _ in range(20_000)]
    keys = [f"user/{user}" for user in users]
    batches = [chance.sample(keys, 100) for _ in range(2_000)]
    with (
        servers_of(bench, store) as servers,
        Client(f"http://127.0.0.1:{servers.ours}", "bench", token="bench") as ours,
        redis.Redis("127.0.0.1", servers.redis) as theirs,
    ):
        get: Any = theirs.get
        mget: Any = theirs.mget
        calls: dict[str, tuple[list[Any], Callable[[Any], Any], Callable[[Any], Any]]] = {
            "get": (keys, ours.get, theirs.get),
            "get_many of 100, parsed": (
                batches,
                ours.get_many,
                lambda b: list(map(json.decode, mget(b))),
            ),
            "get_many of 100, beside an MGET that is not parsed": (batches, ours.get_many, mget),
            "recommendations, parsed": (
                users,
                ours.recommendations,
                lambda u: json.decode(get(f"user/{u}")),
            ),
        }
        ours.get_many(keys), mget(keys)  # to warm up
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {1})
        for title, (arguments, *functions) in calls.items():
            timers = (partial(_microseconds, function, arguments) for function in functions)
            rivals = dict(zip(("nightkv", "redis-py with hiredis, on Redis"), timers, strict=True))
            report_costs(title, "µs a call", bench.medians(rivals))
        os.sched_setaffinity(0, cores)


def _microseconds(function: Callable[[Any], Any], arguments: list[Any]) -> float:
    started = time.perf_counter()
    for argument in arguments:
        assert function(argument)
    return (time.perf_counter() - started) / len(arguments) * 1e6
