"""The Prometheus exposition, summed over a server's workers."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from ...store import clock
from ...store.storage import is_url
from ..status import status
from ..status.sizes import sizes_of
from ..worker.callers import Caller
from ..worker.meter import BUCKETS
from ..worker.state import Worker
from ..worker.totals import Counts, Labels


def _built(outcome: str, store: dict[str, Any]) -> bool:
    if store["last_build"]:
        return bool(store["last_build"]["status"] == outcome)
    newest = store["versions"][:1]  # a record of format 1 has no more than this
    return outcome == "blocked" and any(
        v["objections"] and v["state"] == "unpublished" for v in newest
    )


_COUNTERS = {
    "hits": "Keys and lists that were found",
    "misses": "Keys that were not found",
    "popular_fallbacks": "Lists answered with the popular items",
    "refused": "Requests refused with a 4xx status, misses aside",
    "failed": "Requests that failed with a 5xx status",
}
_GAUGES: dict[str, tuple[Callable[[dict[str, Any]], float | None], str]] = {
    "loaded": (lambda s: s["live"] is not None, "Whether a version is being served"),
    "behind": (lambda s: s["live"] != s["released"], "Whether the released version is not served"),
    "load_error": (lambda s: s["last_error"] is not None, "Whether the status shows an error"),
    "hide_error": (lambda s: s["hide_error"] is not None, "Whether --hide-from is not working"),
    "owed": (lambda s: len(s["owed"]), "Change sets and loads that the live version lacks"),
    "not_yet_erased": (lambda s: len(s["not_yet_erased"]), "Versions that forget has yet to clean"),
    "held": (lambda s: s["hold"] is not None, "Whether the store is on hold"),
    "build_blocked": (partial(_built, "blocked"), "Whether the latest build was blocked"),
    "build_failed": (
        lambda s: _built("failed", s) or any(build["is_dead"] for build in s["builds"]),
        "Whether the latest build failed or was killed",
    ),
    "last_build_age_seconds": (
        lambda s: s["last_build"] and round(clock.age(s["last_build"]["time"])),
        "Time since a build last ended",
    ),
    "rollback_error": (
        lambda s: s["rollback_error"] is not None,
        "Whether the rollback target failed its check",
    ),
    "release": (lambda s: s["release"], "The release being served"),
    "keys": (lambda s: s["keys"], "Keys in the version being served"),
    "version_bytes": (lambda s: s["version_bytes"], "Its size"),
    "cache_bytes": (lambda s: s["cache_bytes"], "The store's share of --cache"),
    "download_bytes": (lambda s: s["download_bytes"], "What has come of versions being fetched"),
    "download_total_bytes": (lambda s: s["download_total_bytes"], "The whole size of those"),
    "version_age_seconds": (lambda s: s["age_seconds"], "Time since the served version was built"),
    "newest_event_age_seconds": (
        lambda s: s["newest_event_age_seconds"],
        "Time since its newest event",
    ),
}


class _Families(Collector):
    def __init__(self, worker: Worker, caller: Caller) -> None:
        self._worker, self._caller = worker, caller

    def collect(self) -> Iterator[Metric]:
        meters, connections = self._worker.meters.totals()
        yield from _of_requests({k: m for k, m in meters.items() if self._caller.may_read(k[0])})
        gauge = GaugeMetricFamily("nightkv_connections", "Open connections", labels=["protocol"])
        for protocol in ("http", "redis"):
            gauge.add_metric([protocol], connections[protocol])
        yield gauge
        view = self._worker.view
        stores = self._caller.stores_in(view)
        swaps = CounterMetricFamily("nightkv_swaps", "Changes of version", labels=["store"])
        failures = CounterMetricFamily("nightkv_load_failures", "Failed loads", labels=["store"])
        for name, store in stores.items():
            swaps.add_metric([name], store.announced["swaps"])
            failures.add_metric([name], store.announced["load_failures"])
        yield from (swaps, failures)
        statuses = {
            name: status.of_store(store, view, self._caller.may_read)
            | sizes_of(store, is_url(view.source))._asdict()
            for name, store in stores.items()
        }
        for fact, (read, meaning) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"nightkv_{fact}", meaning, labels=["store"])
            for name, facts in statuses.items():
                if (value := read(facts)) is not None:
                    gauge.add_metric([name], value)
            if fact == "load_error":  # a store that could never be read has no status
                for name in filter(self._caller.may_read, view.store_errors.keys() - stores.keys()):
                    gauge.add_metric([name], 1)
            yield gauge
        has_error = self._worker.callers.error is not None
        yield GaugeMetricFamily("nightkv_token_error", "Whether a token file is bad", has_error)


def _of_requests(meters: dict[Labels, list[int]]) -> Iterator[Metric]:
    by_caller = CounterMetricFamily(
        "nightkv_caller_requests", "Requests for data", labels=["store", "caller"]
    )
    for names, counts in _summed(meters, lambda store, _, caller: (store, caller)).items():
        by_caller.add_metric(names, sum(counts.by_bucket))
    yield by_caller

    totals, labels = _summed(meters, lambda store, route, _: (store, route)), ["store", "route"]
    requests = CounterMetricFamily("nightkv_requests", "Requests for data", labels=labels)
    latency = HistogramMetricFamily(
        "nightkv_request_seconds", "Time from reading a request to its reply", labels=labels
    )
    bounds = [*(str(microseconds / 1e6) for microseconds in BUCKETS), "+Inf"]
    for names, counts in totals.items():
        requests.add_metric(names, sum(counts.by_bucket))
        buckets = list(zip(bounds, accumulate(counts.by_bucket), strict=True))
        latency.add_metric(names, buckets, counts.nanoseconds / 1e9)
    yield from (requests, latency)
    for fact, meaning in _COUNTERS.items():
        counter = CounterMetricFamily(f"nightkv_{fact}", meaning, labels=labels)
        for names, counts in totals.items():
            counter.add_metric(names, getattr(counts, fact))
        yield counter


def _summed(
    meters: dict[Labels, list[int]], names_of: Callable[[str, str, str], tuple[str, str]]
) -> dict[tuple[str, str], Counts]:
    groups: dict[tuple[str, str], list[list[int]]] = {}
    for labels, numbers in meters.items():
        groups.setdefault(names_of(*labels), []).append(numbers)
    return {
        names: Counts.of(list(map(sum, zip(*group, strict=True))))
        for names, group in groups.items()
    }


def render(worker: Worker, caller: Caller) -> bytes:
    return generate_latest(_Families(worker, caller))
