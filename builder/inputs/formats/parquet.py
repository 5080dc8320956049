"""Parquet, through Arrow, which can decode a row group a few rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from ....store import NightkvError
from ...errors import InputError
from ...flow.spill import batched
from ...memory import CHUNK, MIB
from ...tally import Tally
from .reader import Reader, numbered

_PART = 96 * MIB  # of row groups, as their footer gives their sizes
# A footer gives only a mean, and neither the longest rows nor what a dictionary expands to.
_BATCH, _MOST_ROWS, _MOST_ROWS_OF_A_LARGE_GROUP = 2 * MIB, 4_096, 256


class Parquet(Reader):
    def survey(self) -> list[range]:
        """Runs of row groups."""
        with self._opened() as file:
            sizes = [group.total_byte_size for group in _groups(file)]
        starts, size = [0], 0
        for number, group in enumerate(sizes):
            if size and size + group > _PART:
                starts, size = [*starts, number], 0
            size += group
        return list(map(range, starts, [*starts[1:], len(sizes)]))

    def frames(self, part: range, tally: Tally, scratch: str) -> Iterator[pl.DataFrame]:
        with self._opened() as file:
            names, groups = file.schema_arrow.names, _groups(file)
            if not self.selection.lacking(self.selection.resolve(names)):
                names = self.wanted(names)  # or else all, so that the error can list them
            yield numbered(pl.DataFrame(file.schema_arrow.empty_table().select(names)), 0)
            row = sum(group.num_rows for group in groups[: part.start])
            batches = (
                pl.DataFrame(batch)
                for n in part
                for batch in file.iter_batches(_rows_at_once(groups[n]), [n], names, False)
            )
            for frame in batched(batches, CHUNK):
                tally.rows += len(frame)
                yield numbered(frame.rechunk(), row + 1)
                row += len(frame)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import pyarrow.parquet

        try:
            with self.file.open() as stream:
                yield pyarrow.parquet.ParquetFile(stream, buffer_size=MIB, pre_buffer=False)
        except (pyarrow.ArrowException, pl.exceptions.PolarsError, OSError) as error:
            if isinstance(error, NightkvError | PermissionError | FileNotFoundError):
                raise
            raise InputError(f"it is cut, corrupt or not Parquet: {error}") from None


def _groups(file: Any) -> list[Any]:
    return list(map(file.metadata.row_group, range(file.num_row_groups)))


def _rows_at_once(group: Any) -> int:
    most = _MOST_ROWS if group.total_byte_size < _PART else _MOST_ROWS_OF_A_LARGE_GROUP
    return max(1, min(most, _BATCH * int(group.num_rows) // max(1, int(group.total_byte_size))))
