"""The meters of all a server's workers, summed in a shared document."""

import os
import threading
from collections import Counter
from operator import add, sub
from typing import NamedTuple

from ..swap.shared import SharedDocument
from .meter import Meter

type Labels = tuple[str, str, str]  # the store, the route and the caller
_NOTHING = Meter().numbers()


class Counts(NamedTuple):
    hits: int
    misses: int
    popular_fallbacks: int
    refused: int
    failed: int
    nanoseconds: int
    by_bucket: list[int]  # requests. The last has those that were slower than every bound

    @classmethod
    def of(cls, numbers: list[int]) -> Counts:
        single = len(cls._fields) - 1
        return cls._make([*numbers[:single], numbers[single:]])


class Meters:
    """One process's meters. `flush` adds what is new to the totals."""

    def __init__(self, totals: SharedDocument) -> None:
        self.connections = Counter[str]()  # that are open, by protocol
        self._totals = totals
        self._lock = threading.Lock()
        self._meters: dict[Labels, Meter] = {}
        self._flushed: dict[Labels, list[int]] = {}
        self._flushed_connections: dict[str, int] = {}

    def of(self, labels: Labels) -> Meter:
        return self._meters.get(labels) or self._meters.setdefault(labels, Meter())

    def flush(self) -> None:
        with self._lock:
            now = {labels: meter.numbers() for labels, meter in self._meters.copy().items()}
            connections = dict(self.connections)
            if (now, connections) == (self._flushed, self._flushed_connections):
                return
            with self._totals.editing() as totals:
                meters = totals.setdefault("meters", {})
                for labels, numbers in now.items():
                    name = "/".join(labels)
                    new = map(sub, numbers, self._flushed.get(labels, _NOTHING), strict=True)
                    meters[name] = list(map(add, meters.get(name, _NOTHING), new, strict=True))
                known = totals.get("connections", {})
                living = {pid: theirs for pid, theirs in known.items() if _is_running(int(pid))}
                totals["connections"] = living | {str(os.getpid()): connections}
            self._flushed, self._flushed_connections = now, connections

    def totals(self) -> tuple[dict[Labels, list[int]], Counter[str]]:
        """The numbers of each meter, and the connections that are open."""
        self.flush()
        totals = self._totals.read()[1]
        meters = {}
        for name, numbers in totals.get("meters", {}).items():
            store, route, caller = name.split("/", 2)
            meters[store, route, caller] = numbers
        connections = Counter[str]()
        for pid, theirs in totals.get("connections", {}).items():
            if _is_running(int(pid)):
                connections.update(theirs)
        return meters, connections


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
