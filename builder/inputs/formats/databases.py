"""Key-value stores as input, with the columns `key` and `value`: LMDB, and nightkv itself."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import lmdb
import msgspec
import polars as pl

from ....store import Snapshot, Store
from ...errors import InputError
from ...flow.spill import binary_frames
from ...tally import Tally
from ..columns import JSON
from .reader import Reader, Record, numbered


class Lmdb(Reader):
    def survey(self) -> list[None]:
        return [None]

    def frames(self, part: None, tally: Tally, scratch: str) -> Iterator[pl.DataFrame]:
        try:
            # Without its lock file, as inputs are never written to. A writer is noticed afterwards.
            with lmdb.open(
                self.file.path, subdir=False, readonly=True, lock=False, max_dbs=2
            ) as env:
                name = self.file.part
                database = env.open_db(name.encode(), create=False) if name else None
                if not name:
                    self._refuse_named_databases(env)
                with env.begin(database) as transaction:
                    yield from _frames(transaction.cursor(), tally)
        except lmdb.Error as error:
            raise InputError(f"it can't be read as LMDB: {error}") from None

    def _refuse_named_databases(self, env: "lmdb.Environment") -> None:
        """The main database lists the named ones as if they were its keys."""
        with env.begin() as transaction:
            first = next(transaction.cursor().iternext(values=False), b"")
        with suppress(lmdb.Error, ValueError):
            if first and env.open_db(first, create=False):
                example = f"{self.file.origin}@{first.decode()}"
                raise InputError(f"it holds named databases: choose one, as in {example}")


class Version(Reader):
    def survey(self) -> list[int]:
        return list(range(len(Store(self.file.path).manifest(str(self.file.part)).tables)))

    def frames(self, part: int, tally: Tally, scratch: str) -> Iterator[pl.DataFrame]:
        with self._shard(part) as shard:
            for frame in _frames(shard.scan(), tally):
                with suppress(pl.exceptions.PolarsError):  # keys that are not text stay bytes
                    frame = frame.cast({"key": pl.String})
                if shard.value_type != "bytes":
                    frame = frame.cast({"value": pl.String})
                is_load = any(column.kind == "key" for column in self.selection.columns)
                yield (
                    frame.rename({"value": JSON})
                    if is_load and shard.value_type == "json"
                    else frame
                )

    def records(self, part: int, tally: Tally, scratch: str) -> Iterator[Record]:
        is_json = self._shard(part).value_type == "json"
        for line, record in super().records(part, tally, scratch):
            yield (
                line,
                record | {"value": msgspec.json.decode(record["value"])} if is_json else record,
            )

    def _shard(self, number: int) -> Snapshot:
        store, version = Store(self.file.path), str(self.file.part)
        return Snapshot.of_table(store.folder(version), store.manifest(version), number)


def _frames(pairs: Iterable[tuple[bytes, bytes]], tally: Tally) -> Iterator[pl.DataFrame]:
    for frame in binary_frames(pairs, ("key", "value")):
        yield numbered(frame, tally.rows + 1)
        tally.rows += len(frame)
