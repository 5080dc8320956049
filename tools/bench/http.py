"""Lookups over HTTP. Each server has one core, and wrk the other."""

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from ...store import Store
from . import workloads, wrk
from .builds import PAIRS
from .harness import (
    NIGHTKV,
    Bench,
    anonymous_memory,
    family,
    free_port,
    report,
    report_costs,
    service,
)
from .harness import run as run_command

_SECONDS = 5
_TOKEN = "Authorization: Bearer bench\r\n"
_ON_ONE_CORE = ("taskset", "-c", "0")


def run(bench: Bench) -> None:
    keys = bench.scaled(PAIRS)
    store = workloads.pair_store(
        bench, workloads.pairs(bench, keys), "http", "--value-type", "json"
    )
    folder, (ours, redis, webdis, nginx) = bench.fresh("servers"), (free_port() for _ in range(4))
    with ExitStack() as stack:
        command = [*_ON_ONE_CORE, NIGHTKV, "serve", store.parent, "--port", ours]
        server = stack.enter_context(
            service(command, ours, env=os.environ | {"NIGHTKV_TOKEN": "bench"})
        )
        redis_server = stack.enter_context(_redis(folder, redis, store))
        stack.enter_context(service(_webdis(folder, webdis), webdis))
        stack.enter_context(service(_nginx(folder, nginx, store), nginx))

        def load(port: int, script: str) -> Callable[[], wrk.Load]:
            wrk.load(folder, script, port, 2)  # to warm up
            return lambda: wrk.load(folder, script, port, _SECONDS)

        # A header that differs each time, as from a tracing client, takes the parser's way.
        traced = wrk.single("/v1/bench/keys/user/%d", keys, _TOKEN + "X-Request-Id: %d\r\n")
        singles = {
            "nightkv keys": load(ours, wrk.single("/v1/bench/keys/user/%d", keys, _TOKEN)),
            "nightkv recommendations": load(
                ours, wrk.single("/v1/bench/recommendations/%d", keys, _TOKEN)
            ),
            "nightkv keys, varying headers": load(
                ours, traced.replace(")) end", "), math.random(1e9)) end")
            ),
            "Redis + Webdis": load(webdis, wrk.single("/GET/user%%2F%d.raw", keys)),
            "nginx, a constant": load(nginx, wrk.single("/%d", keys)),
        }
        _report(
            f"HTTP single lookups, {keys:,} keys, with metrics and a token",
            bench.interleaved(singles),
        )

        lookup = wrk.batches(
            "POST", "/v1/bench/lookup", '"user/%d"', ",", '{"keys":[%s]}', keys, _TOKEN
        )
        mget = wrk.batches("GET", "/MGET/%s.raw", "user%%2F%d", "/", "", keys)
        batches = {"nightkv": load(ours, lookup), "Redis + Webdis": load(webdis, mget)}
        _report("HTTP multi-get of 100", bench.interleaved(batches))
        costs = {
            "nightkv": lambda: _cpu_a_key(server.pid, batches["nightkv"]),
            "Redis's own MGET": lambda: _cpu_a_key(redis_server.pid, batches["Redis + Webdis"]),
        }
        report_costs("multi-get of 100, server CPU", "µs a key", bench.medians(costs))
        worker = max(anonymous_memory([process]) for process in family(server.pid))
        memory = {
            "nightkv's worker": worker / 1e6,
            "Redis": anonymous_memory(family(redis_server.pid)) / 1e6,
        }
        report_costs("private memory after all that", "MB", memory)


def _report(title: str, results: dict[str, list[wrk.Load]]) -> None:
    assert not any(
        load.bad_statuses or load.socket_errors for loads in results.values() for load in loads
    ), results
    rates = {name: median(load.rate for load in loads) for name, loads in results.items()}
    rows = [
        (
            name,
            f"{rates[name]:,.0f}",
            f"{median(load.p99 for load in loads):.2f}",
            f"{rates[name] / rates['Redis + Webdis']:.2f}x",
        )
        for name, loads in results.items()
    ]
    report(title, ("", "requests/s", "p99 ms", "ratio"), rows)


def _cpu_a_key(pid: int, load: Callable[[], wrk.Load]) -> float:
    def spent() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in family(pid))

    before, requests = spent(), load().requests
    return (spent() - before) / requests / 100 * 1e6


@contextmanager
def _redis(folder: Path, port: int, store: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """Without persistence, and on a Unix socket for Webdis, which is quicker than TCP."""
    command = [*_ON_ONE_CORE, "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with service([*command, "--unixsocket", "redis.sock"], port, cwd=folder) as server:
        with (folder / "commands").open("w+b") as commands:
            commands.writelines(
                b"*3\r\n$3\r\nSET\r\n$%d\r\n%b\r\n$%d\r\n%b\r\n"
                % (len(key), key, len(value), value)
                for key, value in Store(store).snapshot().scan()
            )
            commands.seek(0)
            run_command(["redis-cli", "-h", "127.0.0.1", "-p", port, "--pipe"], stdin=commands)
        (folder / "commands").unlink()
        yield server


def _webdis(folder: Path, port: int) -> list[object]:
    settings = {
        "redis_host": str(folder / "redis.sock"),
        "http_host": "127.0.0.1",
        "http_port": port,
        "threads": 1,
        "pool_size": 1,  # one connection lets it pipeline
        "daemonize": False,
        "verbosity": 0,
        "logfile": os.devnull,
    }
    (folder / "webdis.json").write_text(json.dumps(settings))
    return [*_ON_ONE_CORE, "webdis", folder / "webdis.json"]


def _nginx(folder: Path, port: int, store: Path) -> list[object]:
    value = next(Store(store).snapshot().scan())[1].decode()
    temporary = "".join(
        f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; keepalive_requests 1000000000; {temporary}
            default_type application/json;
            server {{ listen 127.0.0.1:{port}; return 200 '{value}'; }}
        }}
    """)
    return [*_ON_ONE_CORE, "nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
