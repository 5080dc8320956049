"""Writes a new version that is an existing one with some keys changed."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import islice

import polars as pl

from .copying import copy_table
from .manifest import Manifest, TableInfo
from .snapshot import Snapshot
from .storage import Storage
from .store import Store
from .table.writer import hash_keys, write_table

Edit = Callable[[Iterator[pl.DataFrame]], Iterable[pl.DataFrame]]  # of a table's sorted pairs
_BATCH_BYTES = 8 << 20


def derive_tables(
    store: Store,
    original: Manifest,
    given: list[TableInfo],
    folder: Storage,
    edits: Mapping[str, Edit],
) -> list[TableInfo]:
    """`edits` goes by file name. The other tables are shared with the original, or copied."""
    source, tables = store.folder(original.version), []
    for shard, table in enumerate(given):
        if table.file in edits:
            with Snapshot.of_table(source, original, table) as snapshot:
                edited = edits[table.file](_batches(snapshot))
                batches = (batch.with_columns(hash_keys(batch["key"])) for batch in edited)
                table = write_table(folder, shard, batches, compress=snapshot.is_compressed)
        elif not folder.adopt(source, table.file):
            copy_table(source, folder, table)
        tables.append(table)
    return tables


def without(keys: Collection[bytes]) -> Edit:
    unwanted = pl.Series(list(keys), dtype=pl.Binary).implode()
    return lambda batches: (batch.filter(~batch["key"].is_in(unwanted)) for batch in batches)


def _batches(snapshot: Snapshot) -> Iterator[pl.DataFrame]:
    pairs, rows = snapshot.scan(), max(1, _BATCH_BYTES // (snapshot.largest_value + 100))
    while batch := list(islice(pairs, rows)):
        keys, values = zip(*batch, strict=True)
        yield pl.DataFrame({"key": keys, "value": values}, {"key": pl.Binary, "value": pl.Binary})
