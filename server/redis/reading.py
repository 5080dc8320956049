"""Finds the store that a Redis key names, and keeps the accounts of what is read there."""

from typing import Any

import cython
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, i64

from ...store import DamagedError, LimitError
from ...store.table.lookahead import Lookahead
from ...store.table.lookup import Shards
from ..queries.errors import NoFieldsError, reported
from ..queries.reply import Reply
from ..swap.store_view import StoreView
from ..worker.callers import Caller
from ..worker.meter import Meter
from ..worker.state import Worker
from .parser import Command, Word, words_of
from .replies import Refusal, shown


@cython.cclass
class Source:
    """One store, at one release."""

    store: StoreView
    prefix: bytes
    live: Shards  # None while the store has no version loaded
    snapshot: Any  # the same, for Python
    is_json: cython.bint
    meter: Meter
    # By the command under way, and then by those that are answered and not yet timed.
    is_used: cython.bint
    hits: i64
    misses: i64
    untimed: i64

    def __init__(self, store: StoreView, prefix: bytes, meter: Meter) -> None:
        self.store = store
        self.prefix = prefix
        self.snapshot = store.live
        self.live = self.snapshot
        self.is_json = store.live is not None and store.live.value_type == "json"
        self.meter = meter


@cython.cclass
class Reading:
    """One caller's commands that share this read one version of each store."""

    worker: Worker
    caller: Caller
    reply: Reply
    # Of the command under way.
    command: Command
    protocol: i64
    source: Source  # that of its latest key
    _sources: list[Source]
    _log: Any

    def __init__(self, worker: Worker, caller: Caller, reply: Reply) -> None:
        self.worker = worker
        self.caller = caller
        self.reply = reply
        self._sources = []
        self._log = worker.access_log

    @cython.cfunc
    def allowing_large(self) -> Reading:
        """A twin for one large reply, which it gives alike however often it is made."""
        twin = Reading(self.worker, self.caller, Reply(True))
        twin.protocol = self.protocol
        source: Source
        for source in self._sources:
            twin._sources.append(Source(source.store, source.prefix, source.meter))
        return twin

    @cython.cfunc
    def look_ahead(self, lookahead: Lookahead, key: cython.pointer[Word]) -> None:
        if not self._is_of_latest(key.start, key.size):
            try:
                self._turn_to(key.start, key.size)
            except Exception:
                return  # the command will meet it too
        if self.source.live is not None:
            own: bytes = key.start[len(self.source.prefix) : key.size]
            key.hashed = self.source.live.look_ahead(lookahead, own)

    @cython.cfunc
    @cython.exceptval(-1)
    def find(self, key: cython.pointer[Word]) -> cython.bint:
        """Point the reply's value at this key's, if it is there."""
        source = Reading.use(self, key.start, key.size)
        own = key.start + len(source.prefix)
        size = key.size - len(source.prefix)
        # To Redis an empty key is just a missing one.
        if size and source.live.find(own, size, key.hashed, self.reply.value):
            source.hits += 1
            return True
        source.misses += 1
        return False

    @cython.cfunc
    def use(self, key: Bytes, size: i64) -> Source:
        """The store that a key names, which is loaded. The command counts as a request to it."""
        if not self._is_of_latest(key, size):
            self._turn_to(key, size)
        self.source.is_used = True
        if self.source.live is None:  # clients take this code for a reason to try again
            store = self.source.store
            raise Refusal(f"LOADING {store.name}: {store.why_not_loaded}", 503)
        return self.source

    @cython.cfunc
    def settle(self, command: Command, status: i64, size: i64, started: i64) -> None:
        """Count and log a command whose reply has been made."""
        source: Source
        for source in self._sources:
            if not source.is_used:
                continue
            source.untimed += 1
            if status == 200:
                source.meter.hits += source.hits
                source.meter.misses += source.misses
            else:
                source.meter.count_error(status)
            if self._log is not None:
                self._write_log(source, words_of(command), (status, size), started)
        self.discard()

    @cython.cfunc
    def discard(self) -> None:
        """The command under way is not counted."""
        source: Source
        for source in self._sources:
            source.is_used = False
            source.hits = source.misses = 0

    @cython.cfunc
    def stop_clock(self, started: i64) -> None:
        """The commands that have been settled are about to be sent."""
        took = raw.nanoseconds() - started
        source: Source
        for source in self._sources:
            if source.untimed:
                source.meter.spend(source.untimed, took)
                source.untimed = 0

    def refusal(self, error: Exception) -> Refusal:
        """The reply to a read that failed. It is never `ERR`, which phpredis takes for a miss."""
        if isinstance(error, Refusal):
            return error
        if isinstance(error, NoFieldsError):
            return Refusal(f"WRONGTYPE {error}")
        if isinstance(error, LimitError):
            return Refusal(f"LIMIT {error}")
        if self.source is None:
            return Refusal(f"FAILED {reported(error, 'a command')}", 500)
        store = self.source.store
        if isinstance(error, DamagedError):
            self.worker.view.request_recheck(store.name, self.source.snapshot.version)
        return Refusal(f"FAILED {reported(error, store.name)}", 500)

    @cython.cfunc
    @cython.final
    @cython.inline
    @cython.exceptval(-1)
    def _is_of_latest(self, key: Bytes, size: i64) -> cython.bint:
        return self.source is not None and _starts_with(key, size, self.source.prefix)

    @cython.cfunc
    @cython.final
    def _turn_to(self, key: Bytes, size: i64) -> None:
        """Make the key's store the latest."""
        source: Source
        for source in self._sources:
            if _starts_with(key, size, source.prefix):
                self.source = source
                return
        self.source = self._named_by(key[:size])
        self._sources.append(self.source)

    @cython.cfunc
    @cython.final
    def _named_by(self, key: bytes) -> Source:
        name, prefix = self.worker.options.redis_store, b""
        if name is None:
            colon = key.find(b":")
            if colon < 0:
                raise Refusal("NOSTORE a key is STORE:KEY, unless the server has --redis-store")
            name, prefix = key[:colon].decode("latin-1"), key[: colon + 1]
        store = self.worker.view.checked(name)
        if store is None or not self.caller.may_read(name):
            raise Refusal(f"NOSTORE there is no store {shown(name.encode())}")
        return Source(store, prefix, self.worker.meters.of((name, "redis", self.caller.name)))

    def _write_log(
        self, source: Source, words: list[bytes], outcome: tuple[int, int], started: int
    ) -> None:
        subject = b" ".join(words[1:]) if self._log.with_keys else b""
        request = words[0].upper(), subject or source.store.name.encode()
        version = source.store.live.version if source.store.live else ""
        self._log.write(self.caller, request, (outcome[0], version, outcome[1]), started)


@cython.cfunc
@cython.inline
def _starts_with(key: Bytes, size: i64, prefix: bytes) -> cython.bint:
    return size >= len(prefix) and raw.is_same(key, prefix, len(prefix))
