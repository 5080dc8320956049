"""One process's view of all stores, kept in step with the follower and with their files."""

import threading
import time
from collections.abc import Callable

from ...store import Store
from .shared import SharedDocument
from .store_view import StoreView


class View:
    """Threads may share it. Call `refresh` whenever `generation[0]` differs from `seen`."""

    def __init__(self, shared: SharedDocument) -> None:
        self._shared = shared
        self._lock = threading.Lock()
        self._retired: list[object] = []
        self._recheck_allowed_at: dict[tuple[str, str], float] = {}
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
        self.request_recheck(name, opened.snapshot.version)
        return True

    def request_recheck(self, store: str, version: str) -> None:
        """Have the follower verify a version again. Once a second is enough."""
        if time.monotonic() > self._recheck_allowed_at.get((store, version), 0):
            self._recheck_allowed_at[store, version] = time.monotonic() + 1
            with self._shared.editing() as document:
                document.setdefault("rechecks", []).append((store, version))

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
