"""A map task's input: its split's rows, with the columns that the job asked for."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING

import polars as pl

from ...store.contents import FORGOTTEN
from ...store.forgotten import Forgotten
from ..tally import Tally
from .columns import JSON, LINE, Column, with_nested
from .formats.reader import Reader, Record
from .survey import Split, naming
from .times import as_time
from .values import as_id, as_key, as_number, as_text, null_if_empty

if TYPE_CHECKING:
    from ..flow.task import Context

COLUMNS_TAKEN, COLUMNS_SEEN, LATEST = (
    "columns taken",
    "columns seen",
    "latest",
)  # notes for the driver
_ADVICE = {"time": " (see --time-format)", "number": " (see --decimal-mark)"}
_NO_VALUE = ["", "NA", "N/A", "n/a", "NaN", "nan", "NaT", "NULL", "null", "None", "\\N", "#N/A"]


def frames(forgotten: Forgotten, context: "Context") -> Iterator[pl.DataFrame]:
    split: Split = context.source
    reader, left = split.reader, split.sample
    with naming(reader.file):
        for frame in reader.frames(split.part, context.tally, context.scratch):
            frame = frame.head(len(frame) if left is None else left)
            yield _selected(frame, reader, context.tally, forgotten)
            if left is not None and not (left := left - len(frame)):
                return


def records(context: "Context") -> Iterator[Record]:
    return chain.from_iterable(_record_batches(context))  # no Python runs between two records


def _record_batches(context: "Context") -> Iterator[list[Record]]:
    split: Split = context.source
    constants = split.reader.file.partition_values
    with naming(split.reader.file):
        found = islice(
            split.reader.records(split.part, context.tally, context.scratch), split.sample
        )
        while batch := list(islice(found, 64)):
            yield [(line, constants | record) for line, record in batch] if constants else batch


def _selected(
    frame: pl.DataFrame, reader: Reader, tally: Tally, forgotten: Forgotten
) -> pl.DataFrame:
    selection, lines = reader.selection, frame.drop_in_place(LINE)
    constants = {
        name: pl.repeat(value, len(lines), eager=True)
        for name, value in reader.file.partition_values.items()
        if name not in frame.columns
    }
    if not selection.columns:
        return frame.with_columns(**constants)
    sources = constants | with_nested(frame)
    found = selection.resolve(constants) | selection.resolve(
        [n for n in sources if n not in constants]
    )
    if JSON in frame.columns:
        found["value"] = JSON
    if (lacking := selection.lacking(found)) and reader.declares_columns:
        raise lacking.missing(getattr(reader, "names", frame.columns), reader.advice)
    tally.notes.setdefault(COLUMNS_TAKEN, {}).update(dict.fromkeys(found.items()))
    tally.notes.setdefault(COLUMNS_SEEN, frame.columns)

    nothing = pl.repeat(None, len(lines), dtype=pl.String, eager=True)
    columns, sound = {}, pl.repeat(True, len(lines), eager=True)
    for column in selection.columns:
        source = sources[found[column.role]] if column.role in found else nothing
        columns[column.role] = values = _converted(source, column, reader)
        if column.kind in _ADVICE and values.null_count() > source.null_count():
            given = ~as_text(source).str.strip_chars().is_in(_NO_VALUE).fill_null(True)
            if len(bad := (values.is_null() & given & sound).arg_true()):
                # In a row that is out of order, the cell may be a forgotten ID.
                cell = "the value" if forgotten else f"{source[bad[0]]!r:.60}"
                fault = f"{cell} in {source.name!r} is not a {column.kind}"
                tally.reject(lines[bad[0]], fault + _ADVICE[column.kind], len(bad))
                sound = sound.scatter(bad, False)
        if column.longest:
            sizes = values.cast(pl.Binary).bin.size()
            if len(bad := ((sizes > column.longest) & sound).arg_true()):
                fault = f"{source.name!r} has {sizes[bad[0]]:,} bytes, past {column.longest:,}"
                tally.reject(lines[bad[0]], fault, len(bad))
                sound = sound.scatter(bad, False)
        if column.is_subject and forgotten:
            names = values.drop_nulls().unique()
            gone = (
                names.filter(forgotten.flags(names.cast(pl.Binary).to_list()))
                if len(names)
                else names
            )
            theirs = (values.is_in(gone.implode()) & sound).arg_true()
            tally.skip(FORGOTTEN, len(theirs))
            sound = sound.scatter(theirs, False)
        if column.kind == "time" and (latest := values.max()) is not None:
            tally.notes[LATEST] = max(latest, tally.notes.get(LATEST, latest))
    if JSON in frame.columns:
        columns = {"key": columns["key"], JSON: frame[JSON]}
    elif selection.rest:
        rest = {
            name: source
            for name, source in (frame.to_dict() | constants).items()
            if name not in found.values()
        }
        columns["rest"] = pl.DataFrame(rest).to_struct() if rest else nothing
    selected = pl.DataFrame(columns)
    return selected if sound.all() else selected.filter(sound)


def _converted(source: pl.Series, column: Column, reader: Reader) -> pl.Series:
    match column.kind:
        case "time":
            return as_time(source, reader.options)
        case "number":
            return as_number(source, reader.options.decimal_mark, reader.commas_likely)
        case "any":
            return source
        case "key":
            return as_key(source)
        case "id":
            mark = reader.options.decimal_mark
            return null_if_empty(as_id(source, mark == "," if mark else reader.commas_likely))
        case "text":
            return null_if_empty(as_text(source))
