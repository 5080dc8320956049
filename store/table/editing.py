"""Writes a new version that is an existing one with some keys changed."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import polars as pl

from ..storage import Storage
from ..version.manifest import TableInfo, ValueType
from .columns import batches_of
from .file import TableFile, copy_table
from .layout import ZSTD
from .writer import hash_keys, write_table

# Sees some changes beside their keys' old values, which may be null. Gives the changes to make.
type Revise = Callable[[pl.DataFrame, pl.Series], pl.DataFrame]


def changed(
    batches: Iterable[pl.DataFrame],
    changes: Iterable[pl.DataFrame],
    revise: Revise = lambda changes, olds: changes,
) -> Iterator[pl.DataFrame]:
    """Merge two sorted streams. A change replaces its key's row, or with null removes it."""
    changes = iter(changes)
    held = next(changes, None)
    for batch in batches:
        while held is not None and len(batch):
            last = min(batch["key"][-1], held["key"][-1])
            ours, theirs = (_count_up_to(last, frame["key"]) for frame in (batch, held))
            yield _merged(batch.head(ours), held.head(theirs), revise)
            batch, held = batch.slice(ours), held.slice(theirs)
            held = held if len(held) else next(changes, None)
        yield batch
    while held is not None:
        yield revise(held, held["value"].clear(len(held))).drop_nulls("value")
        held = next(changes, None)


def edited_tables(
    source: Storage,
    tables: list[TableInfo],
    folder: Storage,
    edits: Mapping[str, Mapping[bytes, bytes | None]],
    value_type: ValueType | None = None,
) -> list[TableInfo]:
    """`edits` goes by file name. The other tables are shared with the original, or copied."""
    derived = []
    for shard, table in enumerate(tables):
        if table.file in edits:
            schema = {"key": pl.Binary, "value": pl.Binary}
            changes = pl.DataFrame(sorted(edits[table.file].items()), schema, orient="row")
            changes = changes.with_columns(hash_keys(changes["key"]))
            rows = changed(batches_of(source, table), [changes])
            compress = TableFile(source, table).footer.codec == ZSTD
            table = write_table(folder, shard, rows, value_type, compress=compress)
        elif not folder.adopt(source, table.file):
            copy_table(source, folder, table)
        derived.append(table)
    return derived


def _count_up_to(last: bytes, keys: pl.Series) -> int:
    return int(keys.search_sorted(pl.Series([last]), "right")[0])


def _merged(old: pl.DataFrame, changes: pl.DataFrame, revise: Revise) -> pl.DataFrame:
    places = old["key"].search_sorted(changes["key"], "left").to_numpy().astype(int)
    is_known = (old["key"].gather(places, null_on_oob=True) == changes["key"]).fill_null(False)
    olds = old["value"].gather(places, null_on_oob=True).set(~is_known, None)
    changes = revise(changes, olds)
    is_kept = np.ones(len(old) + len(changes), bool)
    is_kept[places[is_known.to_numpy()]] = False
    is_kept[len(old) :] = changes["value"].is_not_null().to_numpy()
    order = np.insert(np.arange(len(old)), places, np.arange(len(old), len(is_kept)))
    return pl.concat([old, changes], rechunk=True)[order[is_kept[order]]]
