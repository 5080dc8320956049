"""Counting in plain integers, which costs a request a tenth of what a metrics library would."""

import threading
from operator import add, sub

from cython.cimports.nightkv.store.table.raw import i64

from ..swap.shared import SharedDocument

# One for each store and route. Places 0 to 63 count requests by the bit length of their
# nanoseconds, and these follow:
Meter = list[int]
NANOSECONDS, HITS, MISSES, FALLBACKS, REFUSALS, FAILURES = range(64, 70)


class Meters:
    """One process's meters. `flush` adds what is new to the totals of all workers."""

    def __init__(self, totals: SharedDocument) -> None:
        self._totals = totals
        self._lock = threading.Lock()
        self._meters: dict[str, tuple[Meter, Meter]] = {}  # each with its state at the last flush

    def of(self, store: str, route: str) -> Meter:
        if (name := f"{store}/{route}") not in self._meters:
            with self._lock:
                self._meters.setdefault(name, (new_meter(), new_meter()))
        return self._meters[name][0]

    def flush(self) -> None:
        with self._lock:
            moved = {name: pair for name, pair in self._meters.items() if pair[0] != pair[1]}
            if moved:
                with self._totals.editing() as totals:
                    for name, (meter, flushed) in moved.items():
                        now = meter.copy()
                        new = map(sub, now, flushed, strict=True)
                        known = totals.get(name) or new_meter()
                        totals[name] = list(map(add, known, new, strict=True))
                        flushed[:] = now

    def totals(self) -> dict[tuple[str, str], Meter]:
        self.flush()
        totals = self._totals.read()[1]
        return {(name.split("/")[0], name.split("/")[1]): meter for name, meter in totals.items()}


def tally(meter: Meter, found: list[bytes | None]) -> None:
    nones: i64 = 0
    for value in found:  # `count` would compare each value with None
        nones += value is None
    meter[HITS] += len(found) - nones
    meter[MISSES] += nones


def spend(meter: Meter, requests: int, nanoseconds: int) -> None:
    meter[(nanoseconds // requests).bit_length()] += requests
    meter[NANOSECONDS] += nanoseconds


def new_meter() -> Meter:
    return [0] * (FAILURES + 1)
