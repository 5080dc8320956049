"""Finds the store that a Redis key names, and keeps the accounts of what is read there."""

from time import perf_counter_ns

import cython

from ...store import DamagedError, LimitError, Snapshot
from ..queries import keys
from ..queries.errors import reported
from ..swap.store_view import StoreView
from ..worker.callers import Caller
from ..worker.meter import FAILURES, REFUSALS, spend, tally
from ..worker.state import Worker
from .replies import Refusal, shown


@cython.cclass
class Source:
    """One store, at one release."""

    store: StoreView
    live: Snapshot | None
    meter: list[int]
    prefix: bytes

    def __init__(self, store: StoreView, prefix: bytes, worker: Worker) -> None:
        self.store, self.prefix, self.live = store, prefix, store.live
        self.meter = worker.meters.of(store.name, "redis")

    @cython.cfunc
    def snapshot(self) -> Snapshot:
        if self.live is None:  # clients take this code for a reason to try again
            raise Refusal(f"LOADING {self.store.name}: {self.store.why_not_loaded}", 503)
        return self.live


@cython.cclass
class Reading:
    """Commands that share one read one version of each store, and always give the same replies."""

    worker: Worker
    caller: Caller
    protocol: int
    allow_large: cython.bint  # if so, no reply is too large to make now
    _only: str | None
    _sources: dict[str, Source]
    _latest: Source | None
    _used: list[Source]  # by the command under way
    _found: list[tuple[Source, list[bytes | None]]]

    def __init__(self, worker: Worker, caller: Caller, protocol: int) -> None:
        self.worker = worker
        self.caller = caller
        self.protocol = protocol
        self._only = worker.options.redis_store
        self._sources = {}
        self._used = []
        self._found = []

    @cython.cfunc
    def allowing_large(self) -> Reading:
        """A twin for one large reply."""
        twin = Reading(self.worker, self.caller, self.protocol)
        twin.allow_large, twin._sources = True, dict(self._sources)
        return twin

    @cython.cfunc
    def source(self, key: bytes) -> Source:
        source = self._latest
        if source is None or not key.startswith(source.prefix):
            source = self._latest = self._named_by(key)
        if source not in self._used:
            self._used.append(source)
        return source

    @cython.cfunc
    def _named_by(self, key: bytes) -> Source:
        name, prefix = self._only, b""
        if name is None:
            colon = key.find(b":")
            if colon < 0:
                raise Refusal("NOSTORE a key is STORE:KEY, unless the server has --redis-store")
            name, prefix = key[:colon].decode("latin-1"), key[: colon + 1]
        source = self._sources.get(name)
        if source is None:
            store = self.worker.view.checked(name)
            if store is None or not self.caller.may_read(name):
                raise Refusal(f"NOSTORE there is no store {shown(name.encode())}")
            source = self._sources[name] = Source(store, prefix, self.worker)
        return source

    @cython.cfunc
    def values(self, names: list[bytes]) -> list[bytes | None]:
        """As for one reply, within its limits."""
        source = self.source(names[0])
        own = []
        prefix = source.prefix
        skipped = len(prefix)
        name: bytes
        for name in names:
            if len(name) == skipped or not name.startswith(prefix):
                return self._of_several(names)
            own.append(name[skipped:])
        found = keys.batch(source.snapshot(), own, self.allow_large)
        self._found.append((source, found))
        return found

    def sizes(self, names: list[bytes]) -> list[int | None]:
        """Of the values, with None for a miss."""
        keys.check_count(names)
        sizes = []
        for name in names:
            source = self.source(name)
            snapshot, key = source.snapshot(), name[len(source.prefix) :]
            size = keys.size(snapshot, key) if key else None
            sizes.append(size)
            self._found.append((source, [None if size is None else b""]))
        return sizes

    @cython.cfunc
    def settle(self, commands: list[list[bytes]], size: int, started: int, status: int) -> None:
        """Count and log commands whose replies have been made."""
        source: Source
        for source in self._used:
            own = commands
            if len(self._used) > 1 and len(commands) > 1:
                own = [words for words in commands if words[1].startswith(source.prefix)]
            spend(source.meter, len(own), perf_counter_ns() - started)
            if status != 200:
                source.meter[FAILURES if status >= 500 else REFUSALS] += 1
            if log := self.worker.access_log:
                reply = status, source.live.version if source.live else "", size // len(commands)
                for words in own:
                    subject = b" ".join(words[1:]) if log.with_keys else b""
                    request = words[0].upper(), subject or source.store.name.encode()
                    log.write(self.caller, request, reply, started)
        for source, found in self._found:
            tally(source.meter, found)
        self.discard()

    @cython.cfunc
    def discard(self) -> None:
        self._used.clear()
        self._found.clear()

    def refusal(self, error: Exception) -> Refusal:
        """The reply to a read that failed. It is never `ERR`, which phpredis takes for a miss."""
        source: Source
        if isinstance(error, Refusal):
            return error
        if isinstance(error, LimitError):
            return Refusal(f"LIMIT {error}")
        if isinstance(error, DamagedError):
            for source in self._used:
                self.worker.view.request_recheck(source.store.name, source.snapshot().version)
        stores = ", ".join([source.store.name for source in self._used])
        return Refusal(f"FAILED {reported(error, stores)}", 500)

    def _of_several(self, names: list[bytes]) -> list[bytes | None]:
        """Keys of several stores, or with an empty one among them, which no store can have."""
        keys.check_count(names)
        source: Source
        by_source: dict[Source, list[bytes]] = {}
        for name in names:
            source = self.source(name)
            wanted = by_source.setdefault(source, [])
            if name != source.prefix:
                wanted.append(name)
        size = 0
        for source, wanted in by_source.items():
            size += sum(source.snapshot().sizes([name[len(source.prefix) :] for name in wanted]))
        keys.check_size(size, len(names), self.allow_large)
        found: dict[bytes, bytes | None] = {}
        for wanted in filter(None, by_source.values()):
            found.update(zip(wanted, self.values(wanted), strict=True))
        return [found.get(name) for name in names]
