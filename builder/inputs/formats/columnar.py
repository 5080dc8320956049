"""Parquet, ORC and Arrow files. Arrow reads them all, a few rows at a time."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain, pairwise
from typing import IO, Any

import polars as pl
lazy import pyarrow
lazy from pyarrow import orc, parquet

from ...errors import InputError
from ...rows.batches import Frames, batched, sliced
from ...rows.memory import CHUNK, MIB
from ..accounts import Accounts
from ..columns import Column
from .reader import FileReader, numbered, unnested
lazy from ..arrow import as_frame

_PART = 96 * MIB  # of row groups, as their footer gives their sizes
# A footer gives only a mean, and neither the longest rows nor what a dictionary expands to.
_BATCH, _MOST_ROWS, _MOST_ROWS_OF_A_LARGE_GROUP = 2 * MIB, 8_192, 256


class Columnar(FileReader):
    takes = ("unnest",)

    def survey(self, columns: Sequence[Column]) -> None:
        with self._opened() as file:
            self.parts = self._parts(file)
            fields = list(map(self._schema(file).field, self._names(file)))
            nested = [field.name for field in fields if "map<" in str(field.type)]
            self.paths = {field.name: (field.name,) for field in fields}
            for field in fields:
                with suppress(InputError):  # a type that can't be read matters only if it is wanted
                    self._learn(self._no_rows(file, [field.name]))
            if nested:
                self._learn(next(self._frames(file, self.parts[0], nested), pl.DataFrame()))

    def frames(self, part: Any, accounts: Accounts, names: list[str] | None = None) -> Frames:
        with self._opened() as file:
            own, unnest = self._names(file), self.options.unnest or ""
            wanted = {*(names or own[:1]), unnest, unnest.partition(".")[0]}
            names = [name for name in own if names is None or name in wanted]
            empty = self._no_rows(file, names)
            row = 1 + self._rows_before(file, part)
            for batch in batched(chain([empty], self._frames(file, part, names)), CHUNK):
                for frame in sliced(batch, 2 * CHUNK) if len(batch) else [batch]:
                    yield unnested(numbered(frame, row), self.options.unnest)
                    row += len(frame)

    def _names(self, file: Any) -> list[str]:
        """A table's file may have columns that are no part of the table, such as `_change_type`."""
        names: list[str] = self._schema(file).names
        if columns := self.files[0].partition:
            return [name for name in names if name in columns]
        return names

    def _learn(self, frame: pl.DataFrame) -> None:
        self.learn_paths(unnested(frame, self.options.unnest))

    def _no_rows(self, file: Any, names: list[str]) -> pl.DataFrame:
        schema = self._schema(file)
        columns = [pyarrow.nulls(0, schema.field(name).type) for name in names]
        return self._frame(file, pyarrow.record_batch(columns, names))

    def _frames(self, file: Any, part: Any, names: list[str]) -> Frames:
        return (self._frame(file, batch) for batch in self._batches(file, part, names))

    def _frame(self, file: Any, batch: Any) -> pl.DataFrame:
        return as_frame(batch)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with self.files[0].open() as stream:
            yield self._open(stream)

    def _schema(self, file: Any) -> Any:
        return file.schema

    def _parts(self, file: Any) -> list[Any]:
        return [None]

    def _rows_before(self, file: Any, part: Any) -> int:
        return 0

    @abstractmethod
    def _open(self, stream: IO[bytes]) -> Any: ...

    @abstractmethod
    def _batches(self, file: Any, part: Any, names: list[str]) -> Iterator[Any]: ...


class Parquet(Columnar):
    def _open(self, stream: IO[bytes]) -> Any:
        return parquet.ParquetFile(
            stream,
            buffer_size=MIB,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",  # nanoseconds end in 2262
            arrow_extensions_enabled=True,
        )

    def _schema(self, file: Any) -> Any:
        return file.schema_arrow

    def _parts(self, file: Any) -> list[range]:
        """Runs of row groups."""
        starts, size = [0], 0
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number).total_byte_size
            if size and size + group > _PART:
                starts, size = [*starts, number], 0
            size += group
        return [range(*ends) for ends in pairwise([*starts, file.num_row_groups])]

    def _rows_before(self, file: Any, part: range) -> int:
        return sum(file.metadata.row_group(number).num_rows for number in range(part.start))

    def _batches(self, file: Any, part: range, names: list[str]) -> Iterator[Any]:
        for number in part:
            group = file.metadata.row_group(number)
            most = _MOST_ROWS if group.total_byte_size < _PART else _MOST_ROWS_OF_A_LARGE_GROUP
            rows = _BATCH * group.num_rows // max(1, group.total_byte_size)
            yield from file.iter_batches(max(1, min(most, rows)), [number], names, False)

    def _frame(self, file: Any, batch: Any) -> pl.DataFrame:
        return as_frame(batch, *_unsaid_types(file))


class Orc(Columnar):
    def _open(self, stream: IO[bytes]) -> Any:
        return orc.ORCFile(stream)

    def _batches(self, file: Any, part: None, names: list[str]) -> Iterator[Any]:
        return (file.read_stripe(number, names) for number in range(file.nstripes))


class Arrow(Columnar):
    def _open(self, stream: IO[bytes]) -> Any:
        return pyarrow.ipc.open_file(stream)

    def _batches(self, file: Any, part: None, names: list[str]) -> Iterator[Any]:
        return (file.get_batch(number).select(names) for number in range(file.num_record_batches))


@lru_cache(1)
def _unsaid_types(file: Any) -> tuple[set[str], set[str]]:
    """The columns with Spark's times, which are UTC, and with intervals. Arrow tells of neither."""
    leaves = [(leaf.path.partition(".")[0], leaf) for leaf in file.schema]
    instants = {name for name, leaf in leaves if leaf.physical_type == "INT96"}
    return instants, {name for name, leaf in leaves if leaf.converted_type == "INTERVAL"}
