"""One process's open snapshots, kept in step with the follower and with their files."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...store import NightkvError, Snapshot, Store
from ...store.model.selection import NOTHING_HIDDEN, Hidden
from .shared import SharedDocument
from .stamps import stamps_of

_PIN_SECONDS = 0.5  # a pinned version stays open this long, for the next page of a scan
_LOOK_NANOSECONDS = 500_000  # for each file, between looks; that costs a busy worker under 1%


class Opened:
    """A snapshot trusts a block that it has once checked, so it must not outlive a change."""

    def __init__(self, store: Store, version: str) -> None:
        version = store.name_of(version)  # `forget` may be ahead of the follower
        self._folder = store.folder(version)
        self._stamps = stamps_of(self._folder.location)
        self.snapshot = Snapshot(self._folder, store.manifest(version))
        self.look_at = 0

    def has_changed(self) -> bool:
        self.look_at = time.perf_counter_ns() + _LOOK_NANOSECONDS * len(self._stamps)
        with suppress(OSError):
            # What is mapped of a deleted file stays as it was.
            return not stamps_of(self._folder.location).items() <= self._stamps.items()
        return False


class StoreView:
    """One store, as the follower announced it. A request that holds it sees one release."""

    def __init__(self, store: Store, announced: dict[str, Any], before: StoreView | None) -> None:
        self.store, self.name, self.announced = store, store.name, announced
        self.release: int = announced["release"]
        self.error: str | None = announced["error"]
        self.opened: Opened | None = None
        self.failed = False
        self._pins: dict[str, tuple[Opened, float]] = {}  # each with when it was last used
        usable = before and before.announced["origin"] == announced["origin"] and before.opened
        # Nothing stays open over a swap: a version that returns is opened as it was verified.
        facts = ("version", "fingerprint")
        if (
            usable
            and before
            and not before.failed
            and all(before.announced[f] == announced[f] for f in facts)
        ):
            self.opened = usable
        elif announced["version"]:
            try:
                self.opened = Opened(store, announced["version"])
            except (NightkvError, OSError) as error:
                self.error, self.failed = str(error), True
                if usable and before:
                    self.opened, self.release = usable, before.release
        self.live = self.opened.snapshot if self.opened else None

    @property
    def why_not_loaded(self) -> str:
        return f"no version is loaded: {self.error or 'none is live yet, or it is being verified'}"

    def pinned(self, version: str) -> Snapshot | None:
        for kept in self.announced["state"]["versions"]:
            version = kept["name"] if version in kept["former_names"] else version
        if version not in self.announced["pinnable"]:
            return None
        if self.live and version == self.live.version:
            return self.live
        opened = self._pins.get(version, (None,))[0]
        if not opened or (time.perf_counter_ns() > opened.look_at and opened.has_changed()):
            opened = Opened(self.store, version)
        self._pins[version] = opened, time.monotonic()
        return opened.snapshot

    def drop_idle_pins(self) -> None:
        for version, (_, used) in list(self._pins.items()):
            if time.monotonic() - used > _PIN_SECONDS:
                self._pins.pop(version, None)


class View:
    """Threads may share it. Call `refresh` whenever `generation[0]` differs from `seen`."""

    def __init__(self, shared: SharedDocument) -> None:
        self._shared = shared
        self._lock = threading.Lock()
        self._retired: list[object] = []
        self._doubted_at: dict[tuple[str, str], float] = {}
        self._hidden: dict[str, Hidden] = {}  # by store, as it was last known
        self.generation = shared.generation
        self.seen = 0
        self.stores: dict[str, StoreView] = {}
        self.is_settled = False
        self.source = ""  # the root as commands name it
        self.source_error: str | None = None
        self.store_errors: dict[str, str] = {}  # also of stores that could never be fetched

    def current(self) -> dict[str, StoreView]:
        if self.generation[0] != self.seen:
            self.refresh()
        return self.stores

    def source_trouble(self, may_read: Callable[[str], bool]) -> str | None:
        own = (f"{name}: {error}" for name, error in self.store_errors.items() if may_read(name))
        return self.source_error or next(own, None)

    def checked(self, name: str) -> StoreView | None:
        """A store as it is now, after a look at its files if one is due."""
        store = self.current().get(name)
        is_due = store and store.opened and time.perf_counter_ns() > store.opened.look_at
        return self.stores.get(name) if store and is_due and self.look_at(store) else store

    def hidden_for(self, snapshot: Snapshot) -> Hidden:
        """What its lists must not show. While that store can't be read, the last known holds."""
        if not (name := snapshot.model and snapshot.model.serving.hide_from):
            return NOTHING_HIDDEN
        known, store = self._hidden.get(name, NOTHING_HIDDEN), self.stores.get(name)
        # A version that is served in place of a damaged one is older than what is known.
        if (
            store
            and (live := store.live)
            and known.fingerprint != live.fingerprint
            and not (known.fingerprint and store.error)
        ):
            with suppress(NightkvError):
                items = frozenset(key for key, _ in live.scan())
                known = self._hidden[name] = Hidden(live.fingerprint, items)
        return known

    def why_not_hidden(self, snapshot: Snapshot | None) -> str | None:
        if not (name := snapshot and snapshot.model and snapshot.model.serving.hide_from):
            return None
        store, known = self.stores.get(name), snapshot and self.hidden_for(snapshot).fingerprint
        if store and store.live and not store.error and store.live.fingerprint == known:
            return None
        fault = "damaged" if store and store.error else "missing"
        holds = "its last known keys are hidden" if known else "nothing is hidden"
        return f"the store {name} is {fault}, so {holds}"

    def look_at(self, store: StoreView) -> bool:
        """Say whether the served files have changed. If so, they have been opened anew."""
        opened = store.opened
        if opened is None or not opened.has_changed():
            return False
        opened.look_at = 0  # for threads that still hold it
        with self._lock:
            name = store.name
            if (known := self.stores.get(name)) and known.opened is opened:
                self.stores = self.stores | {name: StoreView(known.store, known.announced, None)}
        self.doubt(name, opened.snapshot.version)
        return True

    def doubt(self, store: str, version: str) -> None:
        """Have the follower verify a version again. Once a second is enough."""
        if time.monotonic() > self._doubted_at.get((store, version), 0):
            self._doubted_at[store, version] = time.monotonic() + 1
            with self._shared.editing() as document:
                document.setdefault("doubts", []).append((store, version))

    def refresh(self) -> None:
        with self._lock:
            generation, document = self._shared.read()
            before, stores = self.stores, {}
            for name, announced in document.get("stores", {}).items():
                known = before.get(name)
                if known and known.announced == announced and not known.failed:
                    stores[name] = known
                else:
                    stores[name] = StoreView(Store(f"{document['root']}/{name}"), announced, known)
            self._retired.append(before)
            self.stores, self.source_error = stores, document.get("source_error")
            self.store_errors = document.get("store_errors", {})
            self.is_settled = document.get("settled", False)
            self.source, self.seen = document.get("source", ""), generation

    def tidy(self) -> None:
        """For a background thread: catch up without traffic, and unmap off the request path."""
        if any(store.failed for store in self.current().values()):
            self.refresh()
        for store in self.stores.values():
            store.drop_idle_pins()
        self._retired.clear()
