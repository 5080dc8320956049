"""One process's open snapshots, kept in step with the board."""

import threading
import time
from typing import Any

from ...store import NightkvError, Snapshot, Store
from .board import Board

_PIN_SECONDS = 0.5  # a pinned version stays open this long, for the next page of a scan


class StoreView:
    """One posting of one store. It never changes, so a request that holds it sees one release."""

    def __init__(self, store: Store, posting: dict[str, Any], before: "StoreView | None") -> None:
        self.store, self.posting = store, posting
        self.release: int = posting["release"]
        self.error: str | None = posting["error"]
        self.live: Snapshot | None = None
        self._pins: dict[str, tuple[Snapshot, float]] = {}  # each with when it was last used
        # Nothing stays open over a swap: a version that returns is opened as it was verified.
        if before and all(before.posting[fact] == posting[fact] for fact in ("origin", "version")):
            self.live = before.live
        if posting["version"] and not self.live:
            try:
                self.live = store.snapshot(posting["version"])
            except (NightkvError, OSError) as error:
                self.error = str(error)

    @property
    def failed(self) -> bool:
        return self.live is None and self.posting["version"] is not None

    def pinned(self, version: str) -> Snapshot | None:
        if version not in self.posting["pinnable"]:
            return None
        if version == self.posting["version"]:
            return self.live
        pin = self._pins.get(version)
        snapshot = pin[0] if pin else self.store.snapshot(version)
        self._pins[version] = snapshot, time.monotonic()
        return snapshot

    def drop_idle_pins(self) -> None:
        for version, (_, used) in list(self._pins.items()):
            if time.monotonic() - used > _PIN_SECONDS:
                del self._pins[version]


class View:
    """Threads may share it. Call `refresh` whenever `generation[0]` differs from `seen`."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._lock = threading.Lock()
        self._retired: list[object] = []
        self.generation = board.generation
        self.seen = 0
        self.stores: dict[str, StoreView] = {}
        self.source = ""  # the root as commands name it
        self.source_error: str | None = None

    def current(self) -> dict[str, StoreView]:
        if self.generation[0] != self.seen:
            self.refresh()
        return self.stores

    def refresh(self) -> None:
        with self._lock:
            generation, document = self._board.read()
            before, stores = self.stores, {}
            for name, posting in document.get("stores", {}).items():
                known = before.get(name)
                if known and known.posting == posting and not known.failed:
                    stores[name] = known
                else:
                    stores[name] = StoreView(Store(f"{document['root']}/{name}"), posting, known)
            self._retired.append(before)
            self.stores, self.source_error = stores, document.get("source_error")
            self.source, self.seen = document.get("source", ""), generation

    def tidy(self) -> None:
        """For a background thread: catch up without traffic, and unmap off the request path."""
        if any(store.failed for store in self.current().values()):
            self.refresh()
        for store in self.stores.values():
            store.drop_idle_pins()
        self._retired.clear()
