"""Lookups over HTTP. Each server has one core, and wrk the other."""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from msgspec import json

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
    report,
    report_costs,
    service,
    with_warm_files,
)
from .harness import run as run_command

type Rivals = dict[str, Callable[[], wrk.Load]]
PEER = "Redis + Webdis"
_SECONDS = 3
TOKEN = "Authorization: Bearer bench\r\n"
# As `requests` sends them, with a request ID that differs each time.
_REAL_HEADERS = (
    "User-Agent: python-requests/2.32.3\r\nAccept-Encoding: gzip, deflate\r\nAccept: */*\r\n"
    "Connection: keep-alive\r\nX-Request-Id: 4f1c2b9e-6a7d-4c3e-9b1a-%012d\r\n"
)


def run(bench: Bench) -> None:
    keys = bench.scaled(PAIRS)
    store = workloads.pair_store(
        bench, workloads.pairs(bench, keys), "http", "--value-type", "json"
    )
    with servers_of(bench, store) as servers, ExitStack() as stack:
        folder, ours, load = servers.folder, servers.ours, servers.load
        nginx = free_port()
        constant = stack.enter_context(service(_nginx(folder, nginx, store), nginx))
        servers.pids[nginx] = [constant.pid]
        traced = {
            "nightkv": (ours, "/v1/bench/keys/user/%d", TOKEN + _REAL_HEADERS),
            PEER: (servers.webdis, "/GET/user%%2F%d.raw", _REAL_HEADERS),
            "nginx, a constant": (nginx, "/%d", _REAL_HEADERS),
        }
        with_id = {
            name: load(
                port, wrk.single(path, keys, headers).replace(")) end", "), math.random(1e9)) end")
            )
            for name, (port, path, headers) in traced.items()
        }
        report_loads(
            "HTTP single lookups, with a real client's headers", bench.interleaved(with_id)
        )
        plain = servers.singles("user/", keys)
        singles = {
            "nightkv keys": plain["nightkv"],
            "nightkv recommendations": load(
                ours, wrk.single("/v1/bench/recommendations/%d", keys, TOKEN)
            ),
            PEER: plain[PEER],
            "nginx, a constant": load(nginx, wrk.single("/%d", keys)),
        }
        report_loads(
            f"HTTP single lookups, {keys:,} keys, with metrics and a token",
            bench.interleaved(singles),
        )

        batches = servers.batches("user/", keys)
        report_loads("HTTP multi-get of 100", bench.interleaved(batches))
        report_costs("memory after all that", "MB", servers.megabytes())


def shapes(bench: Bench) -> None:
    """Other shapes than the usual pairs, and those compressed."""
    keys = bench.scaled(PAIRS)
    packed = workloads.Shape("the pairs, compressed", workloads.pairs(bench, keys), keys, "user/")
    rows = []
    for shape in (*workloads.shapes(bench), packed):
        options = ("--compress", "zstd") if shape is packed else ()
        with servers_of(
            bench, workloads.pair_store(bench, shape.source, "http", *options)
        ) as servers:
            hits, batches = (
                make(shape.prefix, shape.keys) for make in (servers.singles, servers.batches)
            )
            misses = servers.singles(shape.prefix + "-", shape.keys)
            rates = [
                _rates(bench.interleaved(rivals), misses=rivals is misses).values()
                for rivals in (hits, misses, batches)
            ]
            ratios = [f"{ours / theirs:.2f}x" for ours, theirs in rates]
            rows.append(
                (shape.name, *ratios, *(f"{mb:,.0f}" for mb in servers.megabytes().values()))
            )
    header = ("", "hit", "miss", "multi-get", "private MB", "cached MB", "Redis MB")
    report("requests/s as a multiple of Redis + Webdis", header, rows)


@dataclass(frozen=True)
class _Servers:
    """nightkv and Redis behind Webdis, with the same pairs."""

    folder: Path
    store: Path
    ours: int
    webdis: int
    redis: int
    our_pid: int
    redis_pid: int
    root: Path
    pids: dict[int, list[int]]  # of all that works behind each port

    def load(self, port: int, script: str) -> Callable[[], wrk.Load]:
        wrk.load(self.folder, script, port, 2)  # to warm up

        def measure() -> wrk.Load:
            before = sum(map(cpu_seconds, self.pids[port]))
            done = wrk.load(self.folder, script, port, _SECONDS)
            return done._replace(cpu_seconds=sum(map(cpu_seconds, self.pids[port])) - before)

        return partial(with_warm_files, self.root, measure) if port == self.ours else measure

    def singles(self, prefix: str, keys: int) -> Rivals:
        ours = wrk.single(f"/v1/bench/keys/{prefix}%d", keys, TOKEN)
        theirs = wrk.single(f"/GET/{prefix.replace('/', '%%2F')}%d.raw", keys)
        return {"nightkv": self.load(self.ours, ours), PEER: self.load(self.webdis, theirs)}

    def batches(self, prefix: str, keys: int) -> Rivals:
        body = '{"keys":[%s]}'
        ours = wrk.batches("POST", "/v1/bench/lookup", f'"{prefix}%d"', ",", body, keys, TOKEN)
        key = prefix.replace("/", "%%2F") + "%d"
        theirs = wrk.batches("GET", "/MGET/%s.raw", key, "/", "", keys)
        return {"nightkv": self.load(self.ours, ours), PEER: self.load(self.webdis, theirs)}

    def megabytes(self) -> dict[str, float]:
        private, cached = memory_of(self.our_pid, self.store)
        sizes = {
            "nightkv's processes": private,
            "its page cache": cached,
            "Redis": memory_of(self.redis_pid)[0],
        }
        return {name: size / 1e6 for name, size in sizes.items()}


@contextmanager
def servers_of(bench: Bench, store: Path, root: Path | None = None) -> Iterator[_Servers]:
    folder, (ours, redis, webdis) = bench.fresh("servers"), (free_port() for _ in range(3))
    root = root or store.parent
    command = [*ON_ONE_CORE, NIGHTKV, "serve", root, "--port", ours]
    with (
        service(command, ours, env=os.environ | {"NIGHTKV_TOKEN": "bench"}) as server,
        _redis(folder, redis, store) as redis_server,
        service(_webdis(folder, webdis), webdis) as front,
    ):
        pids = {ours: [server.pid], webdis: [front.pid, redis_server.pid]}
        yield _Servers(folder, store, ours, webdis, redis, server.pid, redis_server.pid, root, pids)


def _rates(results: dict[str, list[wrk.Load]], *, misses: bool = False) -> dict[str, float]:
    for name, loads in results.items():
        not_found = misses and name != PEER  # Webdis answers a miss with 200
        assert all(load.bad_statuses == load.requests * not_found for load in loads), results
    return {name: median(load.rate for load in loads) for name, loads in results.items()}


def report_loads(title: str, results: dict[str, list[wrk.Load]]) -> None:
    rates = _rates(results)
    work = {
        name: median(load.requests / load.cpu_seconds for load in loads)
        for name, loads in results.items()
    }
    rows = [
        (
            name,
            f"{rates[name]:,.0f}",
            f"{median(load.p99 for load in loads):.2f}",
            f"{rates[name] / rates[PEER]:.2f}x",
            f"{work[name]:,.0f}",
            f"{work[name] / work[PEER]:.2f}x",
        )
        for name, loads in results.items()
    ]
    report(title, ("", "requests/s", "p99 ms", "ratio", "a CPU-second", "ratio"), rows)


@contextmanager
def _redis(folder: Path, port: int, store: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Without persistence, and on a Unix socket for Webdis, which is quicker than TCP."""
    command = [*ON_ONE_CORE, "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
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
    (folder / "webdis.json").write_bytes(json.encode(settings))
    return [*ON_ONE_CORE, "webdis", folder / "webdis.json"]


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
    return [*ON_ONE_CORE, "nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
