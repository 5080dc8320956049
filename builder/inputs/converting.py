"""A file's columns as the types that a job asked for."""

from dataclasses import replace
from functools import partial

import polars as pl

from ..errors import InputError
from ..rows.values import (
    as_id,
    as_key,
    as_object,
    as_text,
    check_exact,
    count_infinities,
    is_json,
    joined_key,
    null_if_empty,
)
from .accounts import Accounts
from .columns import LINE, Column, Kind, Pick
from .file import naming
from .formats.reader import FileReader
from .members import respelled
from .nulls import without_placeholders
from .numbers import DetectFormat, as_number
from .times import as_time
from .wrappers import unwrapped_column


class Converter:
    """Where a value can be read in two ways, its whole file decides, and never its neighbours."""

    def __init__(self, reader: FileReader, accounts: Accounts) -> None:
        self._reader, self._accounts = reader, accounts

    def values(self, rows: pl.DataFrame, column: Column, pick: Pick) -> pl.Series:
        """Null where there is no value, or none that can be read."""
        try:
            return self._values(rows, column, pick)
        except InputError:
            if len(self._reader.files) > 1:  # find the file that is at fault
                files = pl.Series(self._accounts.file_of(rows[LINE]))
                for (file,), own in rows.group_by(files, maintain_order=True):
                    with naming(self._reader.files[file]):
                        self._values(own, column, pick)
            raise

    def _values(self, rows: pl.DataFrame, column: Column, pick: Pick) -> pl.Series:
        if pick.is_joined:
            return self._joined(rows, column, pick)
        values = self._of_one(rows, pick.names[0], column)
        for name in pick.names[1:]:
            values = values.fill_null(self._of_one(rows, name, column))
        if pick.clock:
            clock = "1970-01-01 " + null_if_empty(as_text(rows[pick.clock])).fill_null("00:00")
            options = replace(self._reader.options, time_format=None)
            values += as_time(clock, options, lambda detect: detect(clock))
        return values

    def _joined(self, rows: pl.DataFrame, column: Column, pick: Pick) -> pl.Series:
        parts = pl.DataFrame({name: self._of_one(rows, name, column) for name in pick.names})
        if column.kind != "key":
            self._accounts.infinities += sum(map(count_infinities, parts))
            return as_object(respelled(parts, self._reader.members))
        if words := column.words_for_null(self._reader.options):
            parts = pl.DataFrame({p.name: without_placeholders(p, words)[0] for p in parts})
        return joined_key(parts)

    def _of_one(self, rows: pl.DataFrame, name: str, column: Column) -> pl.Series:
        source, reader, options = rows[name], self._reader, self._reader.options
        file_format = partial(self._file_format, rows, name, "any" if is_json(source) else "text")
        if column.kind not in ("any", "json"):
            source = unwrapped_column(source)
        match column.kind:
            case "time":
                source, _ = without_placeholders(source, options.placeholders or ())
                return as_time(source, options, file_format)
            case "number":
                return as_number(source, options, file_format, reader.commas_likely)
            case "key":
                return as_key(source)
            case "id":
                mark = options.decimal_mark
                ids = as_id(source, mark == "," if mark else reader.commas_likely)
                if column.placeholders:
                    check_exact(ids)
                return ids
            case "text":
                return null_if_empty(as_text(source))
            case "any" if not reader.declares_columns and file_format(_no_string).is_null().all():
                return as_text(source)  # a JSON field that holds only strings is text
        return source

    def _file_format(
        self, rows: pl.DataFrame, name: str, kind: Kind, detect: DetectFormat
    ) -> pl.Series:
        """For each row, the first format that its file's column shows."""
        reader, spell = self._reader, _as_plain_text if kind == "text" else pl.Series.clone
        if len(reader.files) > 1 or name not in reader.paths:  # then the frame has whole files
            files = pl.Series(self._accounts.file_of(rows[LINE]))
            first = pl.col("format").drop_nulls().first().over(files)
            return detect(spell(rows[name])).to_frame("format").select(first).to_series()
        if (key := (name, f"{detect.__module__}.{detect.__name__}")) not in reader.detected:
            frames = (
                f for part in reader.parts for f in reader.select(part, Accounts(), {name: kind})
            )
            found = (
                each for frame in frames for each in detect(spell(frame[name])).drop_nulls().head(1)
            )
            reader.detected[key] = next(found, None)
        return pl.repeat(reader.detected[key], len(rows), dtype=pl.String, eager=True)


def _as_plain_text(source: pl.Series) -> pl.Series:
    return as_text(unwrapped_column(source))


def _no_string(values: pl.Series) -> pl.Series:
    is_string = values.ext.storage().str.starts_with('"')
    return pl.select(pl.when(~is_string).then(pl.lit("json"))).to_series()
