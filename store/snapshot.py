from typing import Self

from .manifest import Manifest
from .storage import Storage
from .table.file import TableFile
from .table.lookup import Shards


class Snapshot(Shards):
    """One version, open for `get`, `get_many` and `scan`. It never changes. Thread-safe."""

    def __init__(self, folder: Storage, manifest: Manifest) -> None:
        super().__init__(TableFile(folder, table) for table in manifest.tables)
        self.manifest = manifest
        self.version = manifest.version
        self.value_type = manifest.value_type
        self.largest_value = max(table.largest_value for table in manifest.tables)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Snapshot {self.version}: {self.manifest.keys:,} keys>"
