"""Key-value stores as input, with the columns `key` and `value`: LMDB, and nightkv itself."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass

import lmdb
import msgspec
import polars as pl

from ....store import Snapshot, Store
from ...errors import InputError
from ...rows.batches import Frames, binary_frames
from ...rows.values import json_column
from ..accounts import Accounts
from ..columns import Column, Kind
from .reader import REST, FileReader, Record, numbered

_PATHS = {"key": ("key",), "value": ("value",)}
_DATABASE_HEADER = 48  # bytes; the main database lists each named one as a key with such a value


class Lmdb(FileReader):
    def survey(self, columns: Sequence[Column]) -> None:
        self.parts, self.paths = [None], dict(_PATHS)

    def frames(self, part: None, accounts: Accounts, names: list[str] | None = None) -> Frames:
        (file,) = self.files
        # Without its lock file, as inputs are never written to. A writer is noticed afterwards.
        with lmdb.open(file.path, subdir=False, readonly=True, lock=False, max_dbs=1024) as env:
            try:
                database = env.open_db(file.part.encode(), create=False) if file.part else None
            except lmdb.Error:
                raise InputError(f"it has no database named {file.part!r}") from None
            named = set() if file.part else _named_databases(env)
            if named and len(named) == env.stat()["entries"]:
                example = f"{file.origin}@{min(named).decode()}"
                raise InputError(f"it holds named databases: choose one, as in {example}")
            accounts.skip("a named database", [0] * len(named))
            with env.begin(database) as transaction:
                yield from _frames(pair for pair in transaction.cursor() if pair[0] not in named)


@dataclass
class Version(FileReader):
    value_type: str = "bytes"

    def survey(self, columns: Sequence[Column]) -> None:
        manifest = Store(self.files[0].path).manifest(str(self.files[0].part))
        self.parts, self.paths = list(range(len(manifest.tables))), dict(_PATHS)
        self.value_type = manifest.value_type

    def frames(self, part: int, accounts: Accounts, names: list[str] | None = None) -> Frames:
        store, version = Store(self.files[0].path), str(self.files[0].part)
        manifest = store.manifest(version)
        with Snapshot.of_table(store.folder(version), manifest, manifest.tables[part]) as table:
            for frame in _frames(table.scan()):
                with suppress(pl.exceptions.PolarsError):  # keys that are not text stay bytes
                    frame = frame.cast({"key": pl.String})
                yield frame if self.value_type == "bytes" else frame.cast({"value": pl.String})

    def select(
        self,
        part: int,
        accounts: Accounts,
        names: Mapping[str, Kind],
        taken: Set[str] = frozenset(),
    ) -> Frames:
        """Loaded into another store, JSON values stay what they are."""
        whole = [name for name, kind in names.items() if kind in ("any", "json", "rest")]
        if self.value_type != "json" or not {"value", REST} & {*whole}:
            return super().select(part, accounts, names, taken)
        return (
            frame.with_columns(json_column(frame["value"]).alias(name) for name in whole)
            for frame in self.frames(part, accounts)
        )

    def records(self, part: int, accounts: Accounts) -> Iterator[Iterable[Record]]:
        decode = msgspec.json.decode if self.value_type == "json" else lambda value: value
        for records in super().records(part, accounts):
            yield ((line, row | {"value": decode(row["value"])}) for line, row in records)


def _named_databases(env: lmdb.Environment) -> set[bytes]:
    with env.begin() as transaction:
        keys = [bytes(key) for key, value in transaction.cursor() if len(value) == _DATABASE_HEADER]
    named = set()
    for key in keys:
        with suppress(lmdb.Error, ValueError):
            env.open_db(key, create=False)
            named.add(key)
    return named


def _frames(pairs: Iterable[tuple[bytes, bytes]]) -> Frames:
    row = 1
    for frame in binary_frames(pairs, ("key", "value")):
        yield numbered(frame, row)
        row += len(frame)
