"""The manifest: what a version holds and how it was made."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal
lazy from datetime import datetime

from xxhash import xxh3_128_hexdigest

from .. import clock
from ..errors import DamagedError, NotFoundError
from ..limits import is_name
from ..storage import Storage
from ..storage.documents import FORMAT, decode_checked, encode_checked, typed
from .contents import Changes, InputInfo, Part, Serving, Source, Timeline

ValueType = Literal["json", "text", "bytes"]
FILE, INPUTS_FILE = "manifest.json", "inputs.json"
_MOST_INPUTS = 500  # a longer list lies beside the manifest, where no lookup reads it
SHARDING = "mmh3_x64_128"


@dataclass(frozen=True)
class TableInfo:
    file: str
    size: int
    keys: int
    checksum: str
    largest_value: int


@dataclass(frozen=True)
class Manifest:
    version: str
    created: str
    value_type: ValueType
    tables: list[TableInfo]
    job: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    parts: dict[str, Part] = field(default_factory=dict)  # by prefix; format 1 has none
    items: int | None = None  # that can be recommended
    filled: dict[str, float] = field(default_factory=dict)  # of those, by the catalogue's column
    model: list[TableInfo] = field(default_factory=list)  # no part of the key space
    serving: Serving | None = None  # if there is a model
    sources: dict[str, Source] = field(default_factory=dict)  # by default, the sums of `inputs`
    inputs: list[InputInfo] = field(default_factory=list)
    inputs_checksum: str | None = None  # if the list has a file of its own
    work_dir: str | None = None  # where the ledger lay, if that was given
    skipped_later: dict[str, int] = field(default_factory=dict)  # once files were mixed
    newest_event: str | None = None
    timeline: Timeline | None = None
    counters: dict[str, int] = field(default_factory=dict)
    report: dict[str, Any] = field(default_factory=dict)
    forgotten_from: str | None = None  # the version from which `forget` derived this one
    clean_of: int = 0  # the list of forgotten IDs that it was made without
    marks_visitors: bool = False  # whether its model knows every visitor as one
    takes_changes: bool = True  # whether a change set may follow it
    needs: list[str] = field(default_factory=list)  # stores that a server must load beside it
    figures: dict[str, float] = field(default_factory=dict)  # that the page charts over the nights
    changes: Changes | None = None  # if it is another version with changes
    applied: dict[str, float] = field(default_factory=dict)  # its base's change sets, and places
    sharding: str = SHARDING
    built_in_format: int = FORMAT  # it stays when `forget` writes the manifest anew

    def __post_init__(self) -> None:
        if not self.sources:
            self.sources.update(sources_of(self.inputs, self.skipped_later))

    @property
    def keys(self) -> int:
        return sum(table.keys for table in self.tables)

    @property
    def all_tables(self) -> list[TableInfo]:
        return self.tables + self.model

    @property
    def size(self) -> int:
        return sum(table.size for table in self.all_tables)

    @property
    def files(self) -> list[str]:
        """All that the version's folder may hold."""
        return [*(table.file for table in self.all_tables), INPUTS_FILE, FILE]

    @property
    def has_lists(self) -> bool:
        """Whether `recommend` built it, or a job derived from that."""
        return self.job == "recommend" or self.items is not None

    @property
    def believable_newest_event(self) -> str | None:
        """A version that ends in its own future would block every good night."""
        if self.newest_event is None:
            return None
        ahead = datetime.fromisoformat(self.newest_event) - datetime.fromisoformat(self.created)
        return self.newest_event if ahead.total_seconds() <= clock.FUTURE else None

    @property
    def onto(self) -> str | None:
        """The version to which its rows were changes."""
        return self.settings.get("onto")

    @property
    def rows_read(self) -> int:
        return sum(source.rows for source in self.sources.values())

    @property
    def rows_skipped(self) -> dict[str, int]:
        return _summed([self.skipped_later, *(s.skipped for s in self.sources.values())])

    @property
    def rows_used(self) -> int:
        return self.rows_read - sum(self.rows_skipped.values())

    @property
    def fingerprint(self) -> str:
        """Equal for two versions if they give the same answers."""
        parts = [self.value_type, *(table.checksum for table in self.all_tables)]
        parts += [json.dumps(asdict(self.serving))] if self.serving else []
        return xxh3_128_hexdigest(" ".join(parts).encode())

    def parts_as_json(self) -> dict[str, Any]:
        return {prefix: asdict(part) for prefix, part in self.parts.items()}

    def inputs_not_in(self, other: Manifest | None) -> list[InputInfo]:
        known = {file.checksum for file in other.inputs} if other else set()
        return [file for file in self.inputs if file.checksum not in known]

    def save(self, folder: Storage) -> bool:
        """False if the folder has a manifest already."""
        if len(self.inputs) <= _MOST_INPUTS:
            return folder.create(FILE, self.encode())
        listed = json.dumps(list(map(vars, self.inputs)), separators=(",", ":")).encode()
        if not folder.exists(FILE):
            folder.delete(INPUTS_FILE)  # an earlier try's
        folder.create(INPUTS_FILE, listed)
        return replace(self, inputs=[], inputs_checksum=xxh3_128_hexdigest(listed)).save(folder)

    def with_inputs(self, folder: Storage) -> Manifest:
        if self.inputs_checksum is None:
            return self
        listed = folder.read(INPUTS_FILE) if folder.exists(INPUTS_FILE) else b""
        if xxh3_128_hexdigest(listed) != self.inputs_checksum:
            raise DamagedError(folder.locate(INPUTS_FILE), "its checksum does not match")
        inputs = [InputInfo(**file) for file in json.loads(listed)]
        return replace(self, inputs=inputs, inputs_checksum=None)

    def encode(self) -> bytes:
        return encode_checked(vars(self))

    @classmethod
    def load(cls, folder: Storage, version: str) -> Manifest:
        file = folder.locate(FILE)
        try:
            return cls.decode(folder.read(FILE), file, version)
        except FileNotFoundError:
            raise NotFoundError(
                f"there is no version {version} ({file} is missing): `nightkv versions` lists them"
            ) from None

    @classmethod
    def decode(cls, data: bytes, file: str, version: str) -> Manifest:
        manifest = decode_checked(data, file, cls._parse)
        if manifest.version != version:
            raise DamagedError(file, f"it belongs to version {manifest.version}")
        return manifest

    @classmethod
    def _parse(cls, document: dict[str, Any], format_number: int) -> Manifest:
        manifest = typed(cls, {"built_in_format": format_number} | document)
        if manifest.sharding != SHARDING:
            raise ValueError("unknown sharding")
        if not manifest.tables or not all(is_name(table.file) for table in manifest.all_tables):
            raise ValueError("bad list of tables")
        if (serving := manifest.serving) and not (
            manifest.model and 0 < serving.items < 1 << 28 and 0 < serving.top < 1 << 24
        ):
            raise ValueError("bad model")
        if "sources" not in document and "" in manifest.sources:  # format 1 only reported them
            columns = manifest.report.get("columns", {})
            manifest.sources[""] = replace(manifest.sources[""], columns=columns)
        return manifest if "takes_changes" in document else _with_what_format_2_implies(manifest)


def _with_what_format_2_implies(manifest: Manifest) -> Manifest:
    manifest = replace(manifest, takes_changes=not manifest.has_lists)
    if manifest.serving is None:
        return manifest
    hide_from = manifest.serving.hide_from
    needs = [hide_from] if hide_from else []
    return replace(manifest, needs=needs, figures=figures_in(manifest.report))


def figures_in(report: dict[str, Any]) -> dict[str, float]:
    """A recommender's recall in tuning, and the variety of its lists."""
    found = report.get("variety", {}) | report.get("tuning", {})
    return {name: found[name] for name in ("recall", "coverage", "commonest") if name in found}


def sources_of(inputs: list[InputInfo], skipped_later: dict[str, int]) -> dict[str, Source]:
    """Rows that were skipped once files were mixed count against the main input."""
    sources = {}
    for name in dict.fromkeys(file.name for file in inputs):
        files = [file for file in inputs if file.name == name]
        rows, skipped = sum(file.rows for file in files), _summed(file.skipped for file in files)
        used = rows - sum(skipped.values()) - (0 if name else sum(skipped_later.values()))
        sources[name] = Source(len(files), sum(file.size for file in files), rows, used, skipped)
    return sources


def _summed(counts: Iterable[dict[str, int]]) -> dict[str, int]:
    total = Counter[str]()
    for each in filter(None, counts):
        total.update(each)
    return dict(total.most_common())
