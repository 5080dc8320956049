"""Swaps and rollbacks under load, with workers killed and damaged versions offered."""

import http.client
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from statistics import median

import polars as pl
import psutil
from msgspec import json

from ...builder import publish_frame
from ...store import Manifest, Store
from ...store.gates.gates import Gates
from ...store.releases.commands import rollback
from ...store.releases.draft import Draft
from ...store.retention.pruning import Retention, prune
from . import wrk
from .harness import NIGHTKV, Bench, anonymous_memory, family, free_port, report, service

_KEYS, _TEMPLATES, _SWAPS = 20_000, 5, 1_000
_SCRIPT = wrk.single("/v1/shop/keys/%d", _KEYS)


def run(bench: Bench) -> None:
    folder, port, swaps = bench.fresh("soak"), free_port(), bench.scaled(_SWAPS)
    nights = _Nights(folder)
    nights.publish()
    command = [
        "taskset",
        "-c",
        "0",
        NIGHTKV,
        "serve",
        folder / "root",
        "--port",
        port,
        "--workers",
        2,
    ]
    with service(command, port) as server, ThreadPoolExecutor(2) as pool:
        witness = _Witness(port)
        witnessing = pool.submit(witness.watch)

        def loads_until(done: threading.Event, kills: bool) -> list[wrk.Load]:
            loads = [wrk.load(folder, _SCRIPT, port, 3, may_drop=kills)]
            while not done.is_set():
                loads.append(wrk.load(folder, _SCRIPT, port, 3, may_drop=kills))
            return loads

        def phase(count: int, *, faults: bool) -> tuple[list[wrk.Load], list[float]]:
            done, rollbacks = threading.Event(), []
            loading = pool.submit(loads_until, done, faults)
            try:
                for swap in range(1, count + 1):
                    if faults and swap % 25 == 0:
                        nights.offer_damage(witness)
                    if faults and swap % 100 == 0:
                        _workers(server.pid)[0].kill()
                        witness.kills += 1
                    if swap % 3:
                        witness.await_version(nights.publish())
                    else:
                        live, returned = (
                            rollback(nights.store, hold=False).live,
                            time.perf_counter(),
                        )
                        witness.await_version(live)
                        rollbacks.append(time.perf_counter() - returned)
            finally:
                done.set()
            return loading.result(), rollbacks

        try:
            wrk.load(folder, _SCRIPT, port, 3)
            steady = [wrk.load(folder, _SCRIPT, port, 3) for _ in range(3)]
            calm, rollbacks = phase(swaps // 5, faults=False)
            calm_failures, before = witness.counts["failed"], _footprint(server)
            stormy, _ = phase(swaps, faults=True)
            wrk.load(folder, _SCRIPT, port, 3)
            after = _footprint(server)
        finally:
            witness.stopped.set()
        witnessing.result()

    def row(name: str, loads: list[wrk.Load]) -> tuple[object, ...]:
        requests, statuses, errors = (
            sum(getattr(load, n) for load in loads)
            for n in ("requests", "bad_statuses", "socket_errors")
        )
        return name, f"{requests:,}", statuses, errors, f"{median(load.p99 for load in loads):.2f}"

    rows = [
        row("steady", steady),
        row(f"{swaps // 5:,} swaps and rollbacks", calm),
        row(
            f"{swaps:,} more, {witness.kills} workers killed, {nights.damaged} damaged versions",
            stormy,
        ),
    ]
    report(
        "soak, 2 workers on one core",
        ("", "requests", "bad status", "lost connections", "p99 ms"),
        rows,
    )
    facts = [
        ("replies checked", f"{witness.counts['checked']:,}"),
        ("wrong, mixed or backward", witness.counts["wrong"]),
        ("checks cut off, before any kill", calm_failures),
        ("checks cut off, in all", witness.counts["failed"]),
        (
            "rollback to served, ms: median, worst",
            f"{1000 * median(rollbacks):.0f}, {1000 * max(rollbacks):.0f}",
        ),
        ("private MB, before and after", f"{before[0]}, {after[0]}"),
        ("descriptors, before and after", f"{before[1]}, {after[1]}"),
    ]
    report("", ("", ""), facts)
    assert not (
        witness.counts["wrong"] or calm_failures or any(load.bad_statuses for load in calm + stormy)
    )


class _Nights:
    """Makes versions cheaply, by copying a few that were built. Each value names its template."""

    def __init__(self, folder: Path) -> None:
        self.store, self.damaged, self._count = Store(folder / "root/shop"), 0, 0
        self._templates = [Store(folder / f"template-{number}") for number in range(_TEMPLATES)]
        for number, template in enumerate(self._templates):
            values = pl.format(f"{number}:{{}}:" + "." * 300, "key")
            publish_frame(
                pl.select(key=pl.int_range(_KEYS)).with_columns(value=values),
                template,
                value="value",
            )

    def publish(self, *, damaged: bool = False) -> str:
        self._count += 1
        live = self.store.log.latest().live or "-0"
        number = (int(live.rpartition("-")[2]) + 1) % _TEMPLATES
        template = self._templates[number]
        manifest: Manifest = template.manifest(template.live())
        with Draft(self.store, f"{self._count}-{number}") as draft:
            for table in manifest.tables:
                data = template.folder(manifest.version).read(table.file)
                draft.folder.create(table.file, b"?" + data[1:] if damaged else data)
            draft.finish(replace(manifest, version=draft.version), Gates(), force=True)
        prune(self.store, Retention())
        return draft.version

    def offer_damage(self, witness: _Witness) -> None:
        witness.forbidden.add(f"{self._count + 1}")
        witness.await_error(self.publish(damaged=True))
        witness.await_version(rollback(self.store, hold=False).live)
        self.damaged += 1


class _Witness:
    """Checks replies' content, which wrk does not."""

    def __init__(self, port: int) -> None:
        self._port, self._highest = port, 0
        self.counts, self.kills = Counter[str](), 0
        self.forbidden: set[str] = set()
        self.stopped = threading.Event()

    def watch(self) -> None:
        while not self.stopped.wait(0.002):
            self._ask(self.counts["checked"] * 7 % _KEYS)

    def await_version(self, version: str) -> None:
        self._await(lambda: self._ask(0) == version)

    def await_error(self, version: str) -> None:
        def shown() -> bool:
            with suppress(OSError):
                return version in (json.decode(self._get("/v1/shop")[1])["last_error"] or "")
            return False

        self._await(shown)

    def _await(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, "the server did not follow"
            time.sleep(0.002)

    def _ask(self, key: int) -> str | None:
        floor = self._highest
        try:
            reply, body = self._get(f"/v1/shop/keys/{key}")
        except OSError:
            self.counts["failed"] += 1
            return None
        version, release = reply.headers["Nightkv-Version"], int(reply.headers["Nightkv-Release"])
        count, template = version.split("-")
        right = body.startswith(f"{template}:{key}:".encode()) and count not in self.forbidden
        self.counts.update(checked=1, wrong=not right or release < floor)
        self._highest = max(self._highest, release)
        return version

    def _get(self, path: str) -> tuple[http.client.HTTPResponse, bytes]:
        """On a new connection each time, so that every worker gets asked."""
        with closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=30)) as connection:
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply, reply.read()


def _workers(pid: int) -> list[psutil.Process]:
    return [process for process in family(pid) if "spawn_main" in " ".join(process.cmdline())]


def _footprint(server: subprocess.Popen[bytes]) -> tuple[int, int]:
    processes = family(server.pid)
    return anonymous_memory(processes) // 10**6, sum(process.num_fds() for process in processes)
