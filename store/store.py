import os

from .errors import DamagedError, NotFoundError
from .limits import check_name
from .log.record import Release
from .log.release_log import ReleaseLog
from .snapshot import Snapshot
from .storage import Storage, open_storage
from .storage.numbered import file_name
from .table.file import verified
from .version import manifest as manifests
from .version.manifest import Manifest

_CHUNKS_IN_CACHE = 128  # about 32 MB


class Store:
    """A store's versions and its release log, at a path or a bucket's URL.

    This class only reads. The functions in `nightkv.store.releases` change what is live.
    """

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.storage = open_storage(location)
        self.location = self.storage.location
        self.name = check_name(self.location.rpartition("/")[2], "store")
        self.log = ReleaseLog(self.storage)

    def __repr__(self) -> str:
        return f"Store({self.location!r})"

    def state(self) -> Release:
        """The highest release record, which holds the whole state."""
        release = self.log.latest()
        if not release.number:
            raise NotFoundError(f"there is no store at {self.location}: `nightkv build` makes one")
        return release

    def check_exists(self) -> None:
        self.state()

    def live(self) -> str:
        version = self.state().live
        if version is None:
            raise NotFoundError(f"{self.location} has no live version: build or publish one")
        return version

    def snapshot(self, version: str | None = None) -> Snapshot:
        """Open the live version, or a named one."""
        if version is not None:
            manifest = self.manifest(self.name_of(version))
            return Snapshot(self.folder(manifest.version), manifest)
        while True:
            live = self.live()
            try:
                return Snapshot(self.folder(live), self.manifest(live))
            except NotFoundError, DamagedError:
                # It may have been replaced and pruned in the meantime.
                if self.live() == live:
                    raise

    def name_of(self, version: str) -> str:
        """The present name of a version that `forget` may have replaced."""
        is_there = self.folder(version).exists(manifests.FILE)
        return version if is_there else self.log.latest().name_of(version)

    def folder(self, version: str) -> Storage:
        return self.storage / "versions" / check_name(version, "version")

    def manifest(self, version: str) -> Manifest:
        return Manifest.load(self.folder(version), version)

    def whole_manifest(self, version: str) -> Manifest:
        """With its `inputs`, however many there are."""
        return self.manifest(version).with_inputs(self.folder(version))

    def verify(self, version: str, *, stays_cached: bool = True) -> Manifest:
        """Check every byte of a version. Unless it `stays_cached`, it pushes no other file out."""
        manifest, folder = self.manifest(version), self.folder(version)
        Snapshot(folder, manifest).close()  # which tells at once of a table that is cut or gone
        for table in manifest.all_tables:
            chunks = verified(folder.stream(table.file), folder.locate(table.file), table)
            for number, _ in enumerate(chunks, 1):
                if not stays_cached and number % _CHUNKS_IN_CACHE == 0:
                    folder.evict(table.file)
            if not stays_cached:
                folder.evict(table.file)
        return manifest


def is_store(location: str) -> bool:
    return (open_storage(location) / "releases").exists(file_name(1))
