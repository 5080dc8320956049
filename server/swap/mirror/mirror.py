"""A local copy of a root in a bucket, laid out as any other root. The follower follows the copy."""

import logging
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from ....store import DamagedError, Manifest, NightkvError, Store
from ....store.limits import is_name
from ....store.releases.copying import copy_version
from ....store.storage import open_storage
from ....store.version import manifest as manifests
from ...options import ServerOptions, matches
from .cache_folder import CacheFolder
from .log_copy import LogCopy

log = logging.getLogger("nightkv")
_POLLS_A_LISTING = 10  # of the root, for new stores
_DOWNLOADS = 32  # at once, so that a few large stores delay no other's release
_POLLS_A_SWEEP = 300  # of the caches that other processes have left


class Mirror:
    def __init__(
        self, url: str, options: ServerOptions, globs: list[str], on_change: Callable[[], None]
    ) -> None:
        if not options.cache:
            raise NightkvError(
                f"{url} needs a local folder for its versions: give --cache, or cache="
            )
        self._bucket, self._options, self._globs = open_storage(url), options, globs
        self._on_change = on_change
        self.error: str | None = None  # of the bucket as a whole. It names no store
        self.errors: dict[str, str] = {}  # by store
        self.globs_tried = 0  # how many there were at the start of the last whole poll
        self._logs: dict[str, LogCopy] = {}
        self._cache = CacheFolder(options.cache, self._bucket.location)
        self.folder = self._cache.path
        # A store's versions come one at a time, so that they can share tables.
        self._fetching = defaultdict[str, threading.Lock](threading.Lock)
        self._downloads = threading.Semaphore(_DOWNLOADS)
        self._pacing = threading.Lock()
        self._due = time.monotonic()  # when the rate allows the next byte, of whichever download
        self._stopped = threading.Event()
        threading.Thread(target=self._run, name="nightkv-mirror", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._cache.close()

    def fetch(self, local: Store, version: str, fingerprint: str, *, stays_cached: bool) -> None:
        """Fetch a version unless it is here. A restored store may have another of its name."""
        with suppress(NightkvError):
            if local.manifest(version).fingerprint == fingerprint:
                return
        local.folder(version).delete(manifests.FILE)
        remote = Store(self._bucket.locate(local.name))
        manifest = remote.manifest(version)
        with self._fetching[local.name], self._downloads:
            self._link_known_tables(local, manifest)
            copy_version(remote, local, manifest, self._paced, stays_cached=stays_cached)
        for name in set(local.folder(version).names()) - set(manifest.files):
            local.folder(version).delete(name)

    def discard(self, local: Store, version: str, file: str) -> None:
        """Drop a damaged copy, so that the next try fetches it anew."""
        local.folder(version).delete(os.path.basename(file))
        local.folder(version).delete(manifests.FILE)

    def evict(self, local: Store, needed: set[str | None]) -> None:
        for version in set((local.storage / "versions").names()) - needed:
            local.folder(version).clear()

    def _link_known_tables(self, local: Store, manifest: Manifest) -> None:
        folder = Path(local.folder(manifest.version).location)
        folder.mkdir(parents=True, exist_ok=True)
        for table in manifest.all_tables:
            for known in folder.parent.glob(f"*/{table.file}"):
                with suppress(OSError):
                    os.link(known, folder / table.file)

    def _paced(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        rate = self._options.fetch_rate
        for chunk in chunks:
            if rate:
                with self._pacing:
                    self._due = due = max(self._due, time.monotonic() - 1) + len(chunk) / rate
                time.sleep(max(0, due - time.monotonic()))
            yield chunk

    def _run(self) -> None:
        for poll in count():
            error, errors, globs = None, dict[str, str](), len(self._globs)
            try:
                self._poll(poll, errors)
            except Exception as fault:  # whatever it is, the cache serves on and the status tells
                error = f"the bucket can't be followed, so the cache is served: {fault}"
            if not (self.error or self.errors):
                for new in {error, *errors.values()} - {None}:
                    log.error("%s", new)
            self.error, self.errors, self.globs_tried = error, errors, globs
            self._on_change()
            if self._stopped.wait(self._options.poll):
                return

    def _poll(self, poll: int, errors: dict[str, str]) -> None:
        cached, is_exact = os.listdir(self.folder), all(map(is_name, self._globs))
        listed = list(self._globs)
        if not is_exact and (poll % _POLLS_A_LISTING == 0 or self.error or not cached):
            listed += self._bucket.names()
        for name in sorted({*filter(is_name, listed), *cached}):
            if matches(name, self._globs):
                if name not in self._logs:
                    self._logs[name] = LogCopy(
                        Store(self._bucket.locate(name)), f"{self.folder}/{name}"
                    )
                try:
                    self._logs[name].catch_up(self._on_change, thorough=name in self.errors)
                except (NightkvError, OSError) as error:
                    if not (is_exact or isinstance(error, DamagedError)):
                        self._bucket.names()  # if that fails too, the others need not be tried
                    errors[name] = f"its log can't be followed, so the cache is served: {error}"
        if poll % _POLLS_A_SWEEP == _POLLS_A_SWEEP - 1:
            self._cache.sweep()
