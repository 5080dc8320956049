"""One process's open snapshots, kept in step with the board."""

import threading
from typing import Any

from ...store import NightkvError, Snapshot, Store
from .board import Board


class StoreView:
    """One posting of one store. It never changes, so a request that holds it sees one release."""

    def __init__(self, store: Store, posting: dict[str, Any], before: "StoreView | None") -> None:
        self.store, self.posting = store, posting
        self.release: int = posting["release"]
        self.error: str | None = posting["error"]
        self.live: Snapshot | None = None
        self._open: dict[str, Snapshot] = {}
        # Nothing stays open over a swap: a version that returns is opened as it was verified.
        if before and all(before.posting[fact] == posting[fact] for fact in ("origin", "version")):
            wanted = posting["version"], *posting["pinnable"]
            self._open = {name: before._open[name] for name in wanted if name in before._open}
        if posting["version"]:
            try:
                self.live = self._opened(posting["version"])
            except (NightkvError, OSError) as error:
                self.error = str(error)

    @property
    def failed(self) -> bool:
        return self.live is None and self.posting["version"] is not None

    def pinned(self, version: str) -> Snapshot | None:
        return self._opened(version) if version in self.posting["pinnable"] else None

    def _opened(self, version: str) -> Snapshot:
        if version not in self._open:
            self._open[version] = self.store.snapshot(version)
        return self._open[version]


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
        self._retired.clear()
