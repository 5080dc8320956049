"""The manifest: what a version holds and how it was made."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from xxhash import xxh3_128_hexdigest

from .errors import DamagedError
from .limits import is_name
from .sealed import seal, typed, unseal

ValueType = Literal["json", "text", "bytes"]
FILE = "manifest.json"
SHARDING = "mmh3_x64_128"


@dataclass(frozen=True)
class TableInfo:
    file: str
    size: int
    keys: int
    checksum: str
    largest_value: int


@dataclass(frozen=True)
class InputInfo:
    """One input file. Of its `rows`, all but those `skipped` (by reason) were used."""

    path: str
    size: int
    checksum: str
    rows: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    name: str = ""

    @property
    def used(self) -> int:
        return self.rows - sum(self.skipped.values())


@dataclass(frozen=True)
class Manifest:
    version: str
    created: str
    value_type: ValueType
    tables: list[TableInfo]
    job: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    inputs: list[InputInfo] = field(default_factory=list)
    skipped_later: dict[str, int] = field(default_factory=dict)  # once files were mixed
    newest_event: str | None = None
    counters: dict[str, int] = field(default_factory=dict)
    report: dict[str, Any] = field(default_factory=dict)
    sharding: str = SHARDING

    @property
    def keys(self) -> int:
        return sum(table.keys for table in self.tables)

    @property
    def size(self) -> int:
        return sum(table.size for table in self.tables)

    @property
    def rows_read(self) -> int:
        return sum(file.rows for file in self.inputs)

    @property
    def rows_skipped(self) -> dict[str, int]:
        by_file = (Counter(file.skipped) for file in self.inputs)
        return dict(sum(by_file, Counter(self.skipped_later)).most_common())

    @property
    def rows_used(self) -> int:
        return self.rows_read - sum(self.rows_skipped.values())

    @property
    def fingerprint(self) -> str:
        """Equal for two versions if they have the same tables and value type."""
        parts = [self.value_type, *(table.checksum for table in self.tables)]
        return xxh3_128_hexdigest(" ".join(parts).encode())

    def inputs_not_in(self, other: "Manifest | None") -> list[InputInfo]:
        known = {file.checksum for file in other.inputs} if other else set()
        return [file for file in self.inputs if file.checksum not in known]

    def encode(self) -> bytes:
        return seal(vars(self))

    @classmethod
    def decode(cls, data: bytes, file: str, version: str) -> "Manifest":
        manifest = unseal(data, file, cls._parse)
        if manifest.version != version:
            raise DamagedError(file, f"it belongs to version {manifest.version}")
        return manifest

    @classmethod
    def _parse(cls, document: dict[str, Any]) -> "Manifest":
        document["tables"] = [typed(TableInfo, table) for table in document["tables"]]
        document["inputs"] = [typed(InputInfo, file) for file in document["inputs"]]
        manifest = typed(cls, document)
        if manifest.sharding != SHARDING or manifest.value_type not in get_args(ValueType):
            raise ValueError("unknown sharding or value type")
        _ = manifest.rows_used  # which fails if a count is no number
        if not manifest.tables or not all(is_name(table.file) for table in manifest.tables):
            raise ValueError("bad list of tables")
        return manifest
