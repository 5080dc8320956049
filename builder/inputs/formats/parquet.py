import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import polars as pl

from ....store.storage import is_url
from ...errors import InputError
from ...memory import CHUNK
from ...tally import Tally
from .reader import Reader, numbered

_CHUNKS_A_PART = 12  # several, as a part that starts within a row group decodes it from its start


class Part(NamedTuple):
    start: int
    rows: int


class Parquet(Reader):
    def survey(self) -> list[Part | None]:
        if is_url(self.file.path):
            return [None]  # one task fetches it, and reads it whole
        with _faults_named():
            table = self._scan(self.file.path)
            rows, step = (
                table.select(pl.len()).collect().item(),
                _CHUNKS_A_PART * _chunk_rows(table),
            )
        return [Part(start, step) for start in range(0, rows or 1, step)]

    def frames(self, part: Part | None, tally: Tally, scratch: str) -> Iterator[pl.DataFrame]:
        path = self.file.path
        if part is None:
            path = os.path.join(scratch, "input.parquet")
            with self.file.open() as remote, open(path, "wb") as local:
                shutil.copyfileobj(remote, local, CHUNK)
        with _faults_named():
            table, row = self._scan(path), part.start if part else 0
            rows = part.rows // _CHUNKS_A_PART if part else _chunk_rows(table)
            yield numbered(table.clear().collect(), 0)
            for frame in (table.slice(*part) if part else table).collect_batches(chunk_size=rows):
                tally.rows += len(frame)
                yield numbered(frame, row + 1)
                row += len(frame)

    def _scan(self, path: str) -> pl.LazyFrame:
        table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        names = table.collect_schema().names()
        if self.selection.lacking(self.selection.resolve(names)):
            return table  # so that the error can list every column
        return table.select(pl.selectors.by_name(self.wanted(names)))


def _chunk_rows(table: pl.LazyFrame) -> int:
    sample = table.head(256).collect()
    return max(1, CHUNK * len(sample) // (int(sample.estimated_size()) + 32 * len(sample) + 1))


@contextmanager
def _faults_named() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"it is cut, corrupt or not Parquet: {error}") from None
