"""The Prometheus exposition, summed over a server's workers."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from ...store import clock
from ..status import status
from ..worker import meter
from ..worker.callers import Caller
from ..worker.state import Worker


def _built(outcome: str, store: dict[str, Any]) -> bool:
    if store["last_build"]:
        return bool(store["last_build"]["status"] == outcome)
    newest = store["versions"][:1]  # a record of format 1 has no more than this
    return outcome == "blocked" and any(
        v["objections"] and v["state"] == "unpublished" for v in newest
    )


_COUNTERS = {
    "hits": (meter.HITS, "Keys and lists that were found"),
    "misses": (meter.MISSES, "Keys that were not found"),
    "popular_fallbacks": (meter.FALLBACKS, "Lists answered with the popular items"),
    "refused": (meter.REFUSALS, "Requests refused with a 4xx status, misses aside"),
    "failed": (meter.FAILURES, "Requests that failed with a 5xx status"),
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
    "version_age_seconds": (lambda s: s["age_seconds"], "Time since it was built"),
    "newest_event_age_seconds": (
        lambda s: s["newest_event_age_seconds"],
        "Time since its newest event",
    ),
}
_BUCKET_BITS = range(11, 31, 2)  # 2 microseconds to half a second


class _Families(Collector):
    def __init__(self, worker: Worker, caller: Caller) -> None:
        self._worker, self._caller = worker, caller

    def collect(self) -> Iterator[Metric]:
        yield from self._of_requests()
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

    def _of_requests(self) -> Iterator[Metric]:
        everyone, labels = self._worker.meters.totals(), ["store", "route"]
        totals = {names: m for names, m in everyone.items() if self._caller.may_read(names[0])}
        requests = CounterMetricFamily("nightkv_requests", "Requests for data", labels=labels)
        latency = HistogramMetricFamily(
            "nightkv_request_seconds", "Time to make a reply", labels=labels
        )
        for names, counts in totals.items():
            total = sum(counts[: meter.NANOSECONDS])
            buckets = [(str(2**bits / 1e9), sum(counts[: bits + 1])) for bits in _BUCKET_BITS]
            requests.add_metric(names, total)
            latency.add_metric(names, [*buckets, ("+Inf", total)], counts[meter.NANOSECONDS] / 1e9)
        yield from (requests, latency)
        for fact, (place, meaning) in _COUNTERS.items():
            counter = CounterMetricFamily(f"nightkv_{fact}", meaning, labels=labels)
            for names, counts in totals.items():
                counter.add_metric(names, counts[place])
            yield counter


def render(worker: Worker, caller: Caller) -> bytes:
    return generate_latest(_Families(worker, caller))
