"""A map task's input: its split's rows, with the columns that the job asked for."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice

import polars as pl

from ...store.contents import FORGOTTEN
from ...store.erasure.forgotten import Forgotten
from ..rows.batches import Frames
from ..rows.tally import Tally
from .accounts import Accounts
from .columns import LINE, Column, Kind
from .converting import Converter, is_given
from .file import InputFile, naming
from .formats.reader import REST, Record, nulls
from .survey import Portion, Split

_ADVICE = {"time": " (see --time-format)", "number": " (see --decimal-mark)"}


def frames(split: Split, tally: Tally, columns: Sequence[Column], forgotten: Forgotten) -> Frames:
    left = split.sample
    for portion, accounts in _portions(split, tally):
        with naming(portion.reader.files[0]):
            found = (
                _selected(portion, accounts, tally, columns, forgotten)
                if columns
                else _whole(portion, accounts)
            )
            for frame in found:
                yield (frame := frame.head(len(frame) if left is None else left))
                if left is not None and not (left := left - len(frame)):
                    return


def records(split: Split, tally: Tally) -> Iterator[Record]:
    def batches() -> Iterator[Iterable[Record]]:
        for portion, accounts in _portions(split, tally):
            with naming(portion.reader.files[0]):
                yield from portion.reader.records(portion.part, accounts)

    return islice(chain.from_iterable(batches()), split.sample)  # no Python between two records


def _portions(split: Split, tally: Tally) -> Iterator[tuple[Portion, Accounts]]:
    for portion in split.portions:
        accounts, files = Accounts(len(portion.reader.files)), portion.reader.files
        tally.accounts += accounts.files
        tally.locate = partial(_place, files, accounts)
        yield portion, accounts
        for file in files:
            file.check_unchanged()
    tally.locate = None


def _place(files: list[InputFile], accounts: Accounts, line: int) -> str:
    file, line = accounts.place_of(line)
    return f"line {line:,}" + f" of {files[file].origin}" * (len(files) > 1)


def _whole(portion: Portion, accounts: Accounts) -> Frames:
    for frame in portion.reader.frames(portion.part, accounts):
        accounts.use(lines := frame.drop_in_place(LINE))
        yield frame.with_columns(**portion.reader.constants(lines, accounts))


def _selected(
    portion: Portion,
    accounts: Accounts,
    tally: Tally,
    columns: Sequence[Column],
    forgotten: Forgotten,
) -> Frames:
    reader, part, picks = portion
    names: dict[str, Kind] = {}
    taken: set[str] = set()
    for column in columns:
        pick = picks.get(column.role)
        sources = [REST] if column.kind == "rest" else [*pick.names, pick.clock] if pick else []
        names |= {
            name: column.kind for name in sources if name and names.get(name) not in ("any", "json")
        }
        taken.update(() if column.stays else filter(None, sources))
    converter = Converter(reader, accounts)
    for source in reader.select(part, accounts, names, taken):
        source = source.with_columns(**reader.constants(source[LINE], accounts))
        rows = _Rows(source, accounts, forgotten)
        for column in columns:
            if pick := picks.get(column.role):
                rows.add(column, source[pick.names[0]], converter.values(source, column, pick))
            else:
                rows.columns[column.role] = (
                    source[REST] if column.kind == "rest" else _nothing(column, len(source))
                )
        for column in columns:
            rows.sift(column, reader.options.placeholders, tally)
        yield rows.used(columns)


def _nothing(column: Column, rows: int) -> pl.Series:
    return nulls(rows).cast({"time": pl.Int64, "number": pl.Float64}.get(column.kind, pl.String))


class _Rows:
    """One frame on its way to the job. A row that is left out is accounted for once."""

    def __init__(self, source: pl.DataFrame, accounts: Accounts, forgotten: Forgotten) -> None:
        self._forgotten = forgotten
        self.columns: dict[str, pl.Series] = {}
        self._lines, self._accounts = source[LINE], accounts
        self._is_kept = pl.repeat(True, len(source), eager=True)

    def add(self, column: Column, source: pl.Series, values: pl.Series) -> None:
        self.columns[column.role] = values
        if column.kind in _ADVICE and values.has_nulls():
            for bad in self._taken_out(values.is_null() & is_given(source)):
                # The ledger keeps this, and in a row that is out of order it may be a forgotten ID.
                cell = "the value" if self._forgotten else f"{source[bad[0]]!r:.60}"
                fault = f"{cell} in {source.name!r} is not a {column.kind}{_ADVICE[column.kind]}"
                self._accounts.reject(self._lines[bad], fault)
        if column.longest:
            sizes = values.bin.size() if values.dtype == pl.Binary else values.str.len_bytes()
            for bad in self._taken_out(sizes > column.longest):
                fault = f"{source.name!r} has {sizes[bad[0]]:,} bytes, past {column.longest:,}"
                self._accounts.reject(self._lines[bad], fault)

    def sift(self, column: Column, placeholders: Sequence[str], tally: Tally) -> None:
        values = self.columns[column.role]
        if column.placeholders and (
            count := int((stands_in := _is_among(values, placeholders)).sum())
        ):
            tally.counters[f"placeholders such as NULL for the {column.role}"] += count
            values = self.columns[column.role] = values.set(stands_in, None)
        if column.is_subject and not column.keeps_forgotten and (forgotten := self._forgotten):
            names = values.drop_nulls().unique()
            flags = pl.Series(forgotten.flags(names.cast(pl.Binary).to_list()), dtype=pl.Boolean)
            for theirs in self._taken_out(values.is_in(names.filter(flags).implode())):
                self._accounts.skip(FORGOTTEN, self._lines[theirs])
        if column.skip_empty and values.has_nulls():
            for empty in self._taken_out(values.is_null()):
                self._accounts.skip(f"no {column.role}", self._lines[empty])

    def used(self, columns: Sequence[Column]) -> pl.DataFrame:
        frame = pl.DataFrame(self.columns | {LINE: self._lines})
        frame = frame if self._is_kept.all() else frame.filter(self._is_kept)
        self._accounts.use(lines := frame.drop_in_place(LINE))
        for column in columns:
            values = frame[column.role]
            if column.if_absent:
                self._accounts.fill(
                    column.role, lines.filter(values.is_not_null()) if values.has_nulls() else lines
                )
            if column.kind == "time":
                self._accounts.date(lines, values)
        return frame

    def _taken_out(self, flags: pl.Series) -> Iterator[pl.Series]:
        """The flagged rows that were still in, if there are any."""
        if flags.any() and len(rows := (flags & self._is_kept).arg_true()):
            self._is_kept = self._is_kept.scatter(rows, False)
            yield rows


def _is_among(values: pl.Series, words: Sequence[str]) -> pl.Series:
    flags = pl.repeat(False, len(values), eager=True)
    for word in words:  # for a few words, this is many times quicker than `is_in`
        flags |= values.eq_missing(word)
    return flags
