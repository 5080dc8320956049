from dataclasses import replace
from typing import Self

from .storage import Storage
from .table.file import TableFile
from .table.lookup import Shards
from .version.manifest import Manifest, TableInfo
lazy from .model.model import Model


class Snapshot(Shards):
    """One version, open for `get`, `get_many` and `scan`. It never changes. Thread-safe."""

    def __init__(self, folder: Storage, manifest: Manifest) -> None:
        files = [TableFile(folder, table) for table in manifest.tables]
        super().__init__(files)
        self.manifest = manifest
        self.version = manifest.version
        self.fingerprint = manifest.fingerprint
        self.value_type = manifest.value_type
        self.model = None
        if manifest.serving:
            self.model = Model([TableFile(folder, t) for t in manifest.model], manifest.serving)

    @classmethod
    def of_table(cls, folder: Storage, manifest: Manifest, table: TableInfo) -> Snapshot:
        """One table, as if it were the whole version."""
        return cls(folder, replace(manifest, tables=[table], serving=None))

    def close(self) -> None:
        super().close()
        self.model = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Snapshot {self.version}: {self.manifest.keys:,} keys>"
