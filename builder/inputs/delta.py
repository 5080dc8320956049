"""A Delta table's rows, as its log gives them."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import polars as pl
lazy from pyarrow import RecordBatchReader
lazy from pyarrow.parquet import ParquetWriter

from ...store.storage.services import allows_http
from ..errors import InputError
from .file import DELTA_LOG, InputFile, stamp_of

_IN_ORDER = {"datafusion.execution.target_partitions": "1"}


def delta_files(
    location: str,
    version: str | None,
    new_file: Callable[[], str],
    find: Callable[[str], InputFile],
) -> list[InputFile]:
    """The Parquet files that the log lists; or one in scratch, if they need the log's help."""
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise InputError(
            f"{location} is a Delta table, as its {DELTA_LOG} shows: install nightkv with its "
            "extra `delta`, as in `pip install '.[delta]'`"
        ) from None
    try:
        table = DeltaTable(
            location,
            int(version) if version else None,
            {"allow_http": "true"} if allows_http() else None,
        )
        name, protocol = f"{location}@{table.version()}", table.protocol()
        actions = pl.DataFrame(table.get_add_actions(flatten=True))
        is_simple = protocol.min_reader_version == 1 or protocol.reader_features == ["timestampNtz"]
        partitioned_by = table.metadata().partition_columns
        # The log spells a binary partition's value as text.
        is_simple &= all(actions.schema[f"partition.{n}"] != pl.Binary for n in partitioned_by)
        if not is_simple or actions.is_empty() or actions["path"].str.contains("://|^/").any():
            return [_scanned(table, name, new_file())]
        partitions = {n: actions[f"partition.{n}"] for n in partitioned_by}
        # An older file lacks the columns that the table gained later.
        absent = dict.fromkeys(field.name for field in table.schema().fields)
        return sorted(
            (
                replace(
                    find(f"{location}/{unquote(path)}"),
                    table=name,
                    partition=absent
                    | {column: values[row] for column, values in partitions.items()},
                )
                for row, path in enumerate(actions["path"])
            ),
            key=lambda file: file.origin,
        )
    except Exception as error:  # its errors have no common base
        raise InputError(f"the Delta table {location} can't be read: {error}") from None


def _scanned(table: Any, name: str, path: str) -> InputFile:
    batches = RecordBatchReader.from_stream(table.scan(session_config=_IN_ORDER))
    with ParquetWriter(path, batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    status = os.stat(path)
    return InputFile(name, path, status.st_size, stamp_of(status), table=name, partition={})
