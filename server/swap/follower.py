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
from ...store.limits import is_name
from ...store.retention.foreign_files import stores_further_down
from ...store.storage import Folder, is_url
from ...store.store import is_store
from ..options import ServerOptions, matches
from .announcements import Announcement
from .loader import StoreLoader
from .shared import SharedDocument
lazy from .mirror.mirror import Mirror

log = logging.getLogger("nightkv")
_POLL = 0.02  # a look for the next record costs one system call a store
_THOROUGH_POLL, _SLOWEST_THOROUGH = 1.0, 10.0
_REST = 50  # times as long as a look takes, which keeps hundreds of stores from filling a core


class Follower:
    def __init__(self, root: str, shared: SharedDocument, options: ServerOptions) -> None:
        self._shared = shared
        # These grow by the stores that `--hide-from` names.
        self._globs = [options.stores] if isinstance(options.stores, str) else [*options.stores]
        self._wake, self._stopped = threading.Event(), threading.Event()
        # Once each store that was found at the start is served, or has failed.
        self.settled = threading.Event()
        self._stores: dict[str, StoreLoader] = {}
        self._first_found: set[str] | None = None
        self._listed: object = None
        self._announcements: dict[str, Announcement] = {}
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
        thorough_at, poll = 0.0, _POLL
        while not self._stopped.is_set():
            self._wake.clear()
            thorough, started = time.monotonic() > thorough_at, time.thread_time()
            try:
                was_busy = self._step(thorough)
            except Exception:  # a follower that died would leave the server frozen in silence
                log.exception("following %s failed", self.root)
                self._stopped.wait(_THOROUGH_POLL)
                continue
            rest = _REST * (time.thread_time() - started)
            if thorough:
                thorough_at = time.monotonic() + min(max(_THOROUGH_POLL, rest), _SLOWEST_THOROUGH)
            elif not was_busy:
                poll = min(max(_POLL, rest), _THOROUGH_POLL)
            self._wake.wait(poll)

    def _step(self, thorough: bool) -> bool:
        """Say whether any store had something to do."""
        # A cache may hold what has been withdrawn since, so the bucket is asked first.
        has_looked = not self._mirror or self._mirror.globs_tried == len(self._globs)
        if has_looked:
            self._find_stores()
        self._take_rechecks()
        stepped = [store for store in self._stores.values() if store.step(thorough=thorough)]
        for store in stepped:
            self._announcements[store.store.name] = store.announced()
        needed = {name for store in stepped for name in store.needs}
        if unfollowed := [name for name in needed if not matches(name, self._globs)]:
            self._globs += unfollowed
            self._first_found, has_looked = None, False
            self._wake.set()
        is_settled = self.settled.is_set() or (has_looked and self._has_tried_the_first())
        self._announce(is_settled)
        if is_settled:
            self.settled.set()
        return bool(stepped)

    def _find_stores(self) -> None:
        try:
            listed = os.listdir(self.root)
        except OSError:  # while the root is out of reach, its stores stay as they are
            return
        if (listed, len(self._globs)) == self._listed:
            return
        self._listed = listed, len(self._globs)
        names = {name for name in listed if is_name(name) and matches(name, self._globs)}
        for name in names - self._stores.keys():
            folder = f"{self.root}/{name}"
            self._stores[name] = StoreLoader(
                Store(folder), self._mirror, self._wake.set, self._served_bytes
            )
            with suppress(OSError):  # its loader tells of that
                if not is_store(folder) and (advice := stores_further_down(Folder(folder))):
                    log.warning("%s", advice)
        for name in self._stores.keys() - names:
            del self._stores[name]
            self._announcements.pop(name, None)

    def _served_bytes(self) -> int:
        """The checks' threads ask this, hence the copy."""
        return sum(store.served_bytes for store in self._stores.copy().values())

    def _has_tried_the_first(self) -> bool:
        if self._first_found is None:
            self._first_found = set(self._stores)
        first = self._first_found & self._stores.keys()
        return not any(self._stores[name].is_loading for name in first)

    def _take_rechecks(self) -> None:
        """Act on what the workers have reported."""
        if self._shared.generation[0] == self._generation:
            return
        self._generation, document = self._shared.read()
        if not document.get("rechecks"):
            return
        with self._shared.editing() as document:
            rechecks = document.pop("rechecks")
        for name, version in rechecks:
            if name in self._stores:
                self._stores[name].request_recheck(version)

    def _announce(self, is_settled: bool) -> None:
        stores = self._stores.items()
        unread = {n: store.log_error for n, store in stores if not store.exists and store.log_error}
        announced = {
            "settled": is_settled,
            "root": self.root,
            "source": self._source,
            "source_error": self._mirror and self._mirror.error,
            "store_errors": unread | (self._mirror.errors if self._mirror else {}),
            "stores": {name: self._announcements[name] for name, store in stores if store.exists},
        }
        if announced != self._announced:
            with self._shared.editing() as document:
                document.update(announced)
            self._announced = announced
