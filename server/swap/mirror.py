"""A local copy of a root in a bucket, laid out as any other root. The follower follows the copy."""

import fcntl
import logging
import os
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from ...store import DamagedError, Manifest, NightkvError, Store
from ...store import manifest as manifests
from ...store.copying import copy_version
from ...store.limits import is_name
from ...store.releases.log import ReleaseLog, file_name
from ...store.releases.record import Release
from ...store.storage import open_storage
from ..options import ServerOptions, matches
from .restoring import Regression, went_back

log = logging.getLogger("nightkv")
_RECORDS_COPIED = 50  # enough for the status page's timeline


class Mirror:
    def __init__(
        self, url: str, options: ServerOptions, globs: list[str], on_change: Callable[[], None]
    ) -> None:
        if not options.cache:
            raise NightkvError(f"serving {url} needs a local folder for its versions: give --cache")
        self._bucket, self._options, self._globs = open_storage(url), options, globs
        self._on_change = on_change
        self.error: str | None = None
        self.has_looked = False
        self._regressions = defaultdict[str, Regression](Regression)
        # A folder of its own, so that eviction can't touch anything else under the given one.
        self.folder = os.path.join(options.cache, xxh3_64_hexdigest(self._bucket.location.encode()))
        os.makedirs(self.folder, exist_ok=True)
        self._lock = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise NightkvError(
                f"another process uses the cache {options.cache}: give each its own"
            ) from None
        for unfinished in Path(self.folder).rglob(".*.tmp"):
            unfinished.unlink()
        self._fetching = threading.Lock()  # one at a time, so that the rate holds for them all
        self._stopped = threading.Event()
        threading.Thread(target=self._run, name="nightkv-mirror", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        os.close(self._lock)

    def fetch(self, local: Store, version: str, fingerprint: str) -> None:
        """Fetch a version unless it is here. A restored store may have another of its name."""
        with suppress(NightkvError):
            if local.manifest(version).fingerprint == fingerprint:
                return
        local.folder(version).delete(manifests.FILE)
        remote = Store(self._bucket.locate(local.name))
        manifest = remote.manifest(version)
        with self._fetching:
            self._link_known_tables(local, manifest)
            copy_version(remote, local, manifest, self._paced)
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
        rate, due = self._options.fetch_rate, time.monotonic()
        for chunk in chunks:
            if rate:
                due = max(due, time.monotonic() - 1) + len(chunk) / rate
                time.sleep(max(0, due - time.monotonic()))
            yield chunk

    def _run(self) -> None:
        # With something in the cache there is no need to wait for a bucket that may be down.
        self.has_looked = bool(os.listdir(self.folder))
        while not self._stopped.is_set():
            errors = []
            try:
                names = self._globs if all(map(is_name, self._globs)) else self._bucket.names()
                for name in sorted({*filter(is_name, names), *os.listdir(self.folder)}):
                    if not matches(name, self._globs):
                        continue
                    try:
                        self._copy_records(name)
                    except DamagedError as error:
                        errors.append(str(error))
            except Exception as error:  # whatever it is, the cache serves on and the status tells
                errors.append(f"the bucket can't be followed, so the cache is served: {error}")
            if errors and not self.error:
                log.error("%s", errors[0])
            self.error, self.has_looked = "; ".join(errors) or None, True
            self._on_change()
            self._stopped.wait(self._options.poll)

    def _copy_records(self, name: str) -> None:
        store, local = Store(self._bucket.locate(name)), Store(f"{self.folder}/{name}").log
        remote, regression = store.log, self._regressions[name]
        known, highest = local.highest(), remote.highest()
        found = remote.read(highest) if highest else None
        if highest == known and (not found or _has(local, found)):
            return regression.end()
        if not found or (known and _is_namesake(remote, local)):
            shutil.rmtree(f"{self.folder}/{name}")  # the store was deleted, and perhaps made anew
            known = 0
        if not found:
            return None
        if highest < known and not regression.is_to_be_followed(store, found, local.read(known)):
            raise DamagedError(store.location, went_back(store, local.read(known)))
        regression.end()
        # The highest goes first, so that the follower never takes a past record for the present.
        local.folder.delete(file_name(highest))
        local.folder.create(file_name(highest), found.encode())
        for number in range(highest + 1, known + 1):
            local.folder.delete(file_name(number))
        self._on_change()
        recent = range(max(known, highest - _RECORDS_COPIED) + 1, highest)
        for number in recent if known else (1, *recent):
            with suppress(DamagedError, FileNotFoundError):
                local.folder.create(file_name(number), remote.read(number).encode())
        return None


def _has(local: ReleaseLog, release: Release) -> bool:
    try:
        return local.read(release.number).operation == release.operation
    except DamagedError:
        return False


def _is_namesake(remote: ReleaseLog, local: ReleaseLog) -> bool:
    return len({remote.origin(), local.origin()} - {None}) == 2
