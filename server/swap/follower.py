"""The swap. One follower a server watches the release logs, and announces what to serve.

Two races shape it. A worker must never serve a version that is not yet verified, so the follower
announces a version only once its check has passed. And no client may see a release, then an
earlier one from another worker, so every request first compares the shared document's generation
with the one that its worker last acted on.
"""

import logging
import os
import threading
import time
from contextlib import suppress
from typing import Any

from ...store import NightkvError, Store
from ...store.folders import stores_further_down
from ...store.limits import is_name
from ...store.storage import Folder, is_url
from ...store.store import is_store
from ..options import ServerOptions, matches
from .loader import StoreLoader
from .shared import SharedDocument
lazy from .mirror import Mirror

log = logging.getLogger("nightkv")
_POLL = 0.02  # a look for the next record costs one system call a store
_THOROUGH_POLL = 1.0


class Follower:
    def __init__(self, root: str, shared: SharedDocument, options: ServerOptions) -> None:
        self._shared = shared
        # These grow by the stores that `--hide-from` names.
        self._globs = [options.stores] if isinstance(options.stores, str) else [*options.stores]
        self._wake, self._stopped = threading.Event(), threading.Event()
        self.settled = threading.Event()  # once each store found at the start has been tried
        self._stores: dict[str, StoreLoader] = {}
        self._first_found: set[str] | None = None
        self._generation = 0
        self._announced: dict[str, Any] = {}
        self._mirror = None
        self._source = root.rstrip("/") if is_url(root) else os.path.abspath(root)
        if is_url(root):
            self._mirror = Mirror(root, options, self._globs, self._wake.set)
            root = self._mirror.folder
        elif not os.path.isdir(root):
            raise NightkvError(f"there is no folder {root}: give the one that holds the stores")
        elif is_store(root):
            above = os.path.dirname(os.path.abspath(root))
            raise NightkvError(
                f"{root} is a store, and a server takes the folder above it: {above}"
            )
        self.root = os.path.abspath(root)
        threading.Thread(target=self._run, name="nightkv-follower", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._wake.set()
        if self._mirror:
            self._mirror.stop()

    def _run(self) -> None:
        thorough_at = 0.0
        while not self._stopped.is_set():
            if thorough := self._wake.is_set() or time.monotonic() > thorough_at:
                self._wake.clear()
                thorough_at = time.monotonic() + _THOROUGH_POLL
            try:
                self._step(thorough)
            except Exception:  # a follower that died would leave the server frozen in silence
                log.exception("following %s failed", self.root)
                self._stopped.wait(_THOROUGH_POLL)
            self._wake.wait(_POLL)

    def _step(self, thorough: bool) -> None:
        looked = not self._mirror or self._mirror.has_looked
        with suppress(OSError):  # if the root is out of reach, its stores stay as they are
            names = {
                name
                for name in os.listdir(self.root)
                if is_name(name) and matches(name, self._globs)
            }
            for name in names - self._stores.keys():
                if not is_store(folder := f"{self.root}/{name}") and (
                    advice := stores_further_down(Folder(folder))
                ):
                    log.warning("%s", advice)
                self._stores[name] = StoreLoader(
                    Store(f"{self.root}/{name}"), self._mirror, self._wake.set
                )
            for name in self._stores.keys() - names:
                del self._stores[name]
        thorough |= self._take_doubts()
        stepped = [store.step(thorough=thorough) for store in self._stores.values()]
        is_settled = self.settled.is_set()
        needed = {name for store in self._stores.values() for name in store.hide_from}
        if unfollowed := [name for name in needed if not matches(name, self._globs)]:
            self._globs += unfollowed
            self._first_found, looked = None, False
            if self._mirror:
                self._mirror.has_looked = False
            self._wake.set()
        if looked and thorough and not is_settled:
            self._first_found = self._first_found or set(self._stores)
            first = (self._stores[name] for name in self._first_found & self._stores.keys())
            is_settled = not any(store.loading for store in first)
        if thorough or any(stepped):
            self._announce(is_settled)
        if is_settled:
            self.settled.set()

    def _take_doubts(self) -> bool:
        """Act on what the workers have reported, and say whether there was anything."""
        if self._shared.generation[0] == self._generation:
            return False
        self._generation, document = self._shared.read()
        if not document.get("doubts"):
            return False
        with self._shared.editing() as document:
            doubts = document.pop("doubts")
        for name, version in doubts:
            if name in self._stores:
                self._stores[name].doubt(version)
        return True

    def _announce(self, is_settled: bool) -> None:
        announced = {
            "settled": is_settled,
            "root": self.root,
            "source": self._source,
            "source_error": self._mirror and self._mirror.error,
            "store_errors": dict(self._mirror.errors) if self._mirror else {},
            "stores": {
                name: store.announced() for name, store in self._stores.items() if store.exists
            },
        }
        if announced != self._announced:
            with self._shared.editing() as document:
                document.update(announced)
            self._announced = announced
