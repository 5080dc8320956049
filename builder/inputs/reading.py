"""A map task's input: its split's rows, with the columns that the job asked for."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice

import polars as pl

from ...store.erasure.forgotten import Forgotten
from ...store.version.contents import FORGOTTEN
from ..options import InputOptions
from ..rows.batches import Frames
from ..rows.tally import Tally
from ..rows.values import INFINITIES
from .accounts import Accounts
from .columns import LINE, Column, Kind
from .converting import Converter
from .file import InputFile, naming
from .formats.reader import REST, FileReader, Record, nulls
from .nulls import is_given, without_placeholders
from .survey import Portion, Split
from .wrappers import unwrapped_column

_OPTION_OF_KIND = {"time": "time-format", "number": "decimal-mark"}


def frames(split: Split, tally: Tally, columns: Sequence[Column], forgotten: Forgotten) -> Frames:
    left = split.sample
    for portion, accounts in _portions(split, tally):
        with naming(portion.reader.files[0]):
            found = (
                selected(portion, accounts, tally, columns, forgotten)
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


def selected(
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
        sources = [REST] if column.kind == "rest" else pick.sources if pick else []
        names |= {name: column.kind for name in sources if names.get(name) not in ("any", "json")}
        taken.update(() if column.stays else sources)
    lacking = [column for column in columns if column.role in reader.lacks]
    converter = Converter(reader, accounts)
    for source in reader.select(part, accounts, names, taken):
        source = source.with_columns(**reader.constants(source[LINE], accounts))
        rows = _Rows(source, reader.options, accounts, forgotten)
        for column in columns:
            if pick := picks.get(column.role):
                rows.add(column, source[pick.names[0]], converter.values(source, column, pick))
            else:
                rows.columns[column.role] = (
                    source[REST] if column.kind == "rest" else _nothing(column, len(source))
                )
        for column in columns:
            rows.sift(column, tally)
        used = rows.used(columns)
        _check_not_needed(lacking, used, reader)
        yield used


def _portions(split: Split, tally: Tally) -> Iterator[tuple[Portion, Accounts]]:
    for portion in split.portions:
        accounts, files = Accounts(len(portion.reader.files)), portion.reader.files
        tally.accounts += accounts.files
        tally.locate = partial(_place, files, accounts)
        yield portion, accounts
        tally.count(INFINITIES, accounts.infinities)
        for file in files:
            file.check_unchanged()
    tally.locate = None


def _place(files: list[InputFile], accounts: Accounts, line: int) -> str:
    file, line = accounts.place_of(line)
    return f"line {line:,}" + (f" of {files[file].origin}" if len(files) > 1 else "")


def _whole(portion: Portion, accounts: Accounts) -> Frames:
    for frame in portion.reader.frames(portion.part, accounts):
        lines = frame.drop_in_place(LINE)
        accounts.use(lines)
        yield frame.with_columns(**portion.reader.constants(lines, accounts))


def _nothing(column: Column, rows: int) -> pl.Series:
    return nulls(rows).cast({"time": pl.Int64, "number": pl.Float64}.get(column.kind, pl.String))


def _check_not_needed(lacking: list[Column], rows: pl.DataFrame, reader: FileReader) -> None:
    for column in lacking:
        assert column.unless
        if not column.unless.holds(rows).all():
            raise column.missing(reader.paths, reader.advice())


class _Rows:
    """One frame on its way to the job. A row that is left out is accounted for once."""

    def __init__(
        self, source: pl.DataFrame, options: InputOptions, accounts: Accounts, forgotten: Forgotten
    ) -> None:
        self.columns: dict[str, pl.Series] = {}
        self._options, self._forgotten = options, forgotten
        self._lines, self._accounts = source[LINE], accounts
        self._is_kept = pl.repeat(True, len(source), eager=True)

    def add(self, column: Column, source: pl.Series, values: pl.Series) -> None:
        self.columns[column.role] = values
        if column.kind in _OPTION_OF_KIND and values.has_nulls():
            is_meant = is_given(unwrapped_column(source), self._options.placeholders)
            for bad in self._taken_out(values.is_null() & is_meant):
                # The ledger keeps this, and in a row that is out of order it may be a forgotten ID.
                cell = "the value" if self._forgotten else f"{source[bad[0]]!r:.60}"
                option = self._options.flag(_OPTION_OF_KIND[column.kind])
                fault = f"{cell} in {source.name!r} is not a {column.kind} (see {option})"
                self._accounts.reject(self._lines[bad], fault)
        if column.longest:
            sizes = values.bin.size() if values.dtype == pl.Binary else values.str.len_bytes()
            for bad in self._taken_out(sizes > column.longest):
                fault = f"{source.name!r} has {sizes[bad[0]]:,} bytes, past {column.longest:,}"
                self._accounts.reject(self._lines[bad], fault)

    def sift(self, column: Column, tally: Tally) -> None:
        values = self.columns[column.role]
        if words := column.words_for_null(self._options):
            values, count = without_placeholders(values, words)
            tally.count(f"placeholders such as NULL for the {column.role}", count)
            self.columns[column.role] = values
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
        lines = frame.drop_in_place(LINE)
        self._accounts.use(lines)
        for column in columns:
            values = frame[column.role]
            if column.if_absent:
                self._accounts.fill(
                    column.role, lines.filter(values.is_not_null()) if values.has_nulls() else lines
                )
            if column.kind == "time":
                self._accounts.date(lines, values)
            if column.is_sampled:
                self._accounts.sample(lines, values)
        return frame

    def _taken_out(self, flags: pl.Series) -> Iterator[pl.Series]:
        """The flagged rows that were still in, if there are any."""
        if flags.any() and len(rows := (flags & self._is_kept).arg_true()):
            self._is_kept = self._is_kept.scatter(rows, False)
            yield rows
