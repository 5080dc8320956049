"""CSV and its relatives. Every field is read as text, so no ID is ever changed by a guess."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ....store.contents import EMPTY, REPEATED_HEADER, plain
from ...rows.batches import Frames
from ..accounts import Accounts
from ..columns import LINE, Column
from ..text import Chunk, count_lines, is_utf8, with_last_newline
from . import csv_header, csv_records
from .line_based import Stretch, TextReader

_STAND_IN = b"\x1f"  # for a separator of several bytes, which Polars doesn't take
_DIRECTIVES = re.compile(rb"(?:#[A-Z][\w-]*:.*\n)*")
type Sound = tuple[bytes, NDArray[np.int64]]  # records that Polars may have, and their lines


@dataclass
class Delimited(TextReader):
    separator: str = ","
    quoted: bool = True
    spaced: bool = False  # each separator is followed by a space

    takes = ("encoding", "separator", "quotes", "columns")

    @property
    def commas_likely(self) -> bool:
        return self.separator == ";"

    def advice(self) -> str:
        columns, separator = map(self.options.flag, ("columns", "separator"))
        return (
            f". For a file without a header give {columns}; for an unusual separator, {separator}"
        )

    def learn(self, head: bytes, columns: Sequence[Column]) -> int:
        options, names = self.options, list(self.options.columns or ())
        start = found.end() if names and (found := _DIRECTIVES.match(head)) else 0
        text = head[start:].decode(errors="surrogateescape")
        is_sheet = self.files[0].format == "workbook"
        known = "," if is_sheet else options.separator or "\t" * (options.format == "tsv")
        self.separator = known or csv_header.find_separator(text, columns, len(names))
        self.quoted = is_sheet or (len(self.separator.encode()) == 1 and options.quotes != "none")
        rows, end = csv_header.sample_rows(text, self.separator), 0
        if rows and not names:
            header = csv_header.find_header(rows, columns)
            names, end = csv_header.column_names(header.cells), header.end
            if not is_utf8("".join(names).encode(errors="surrogateescape")):
                raise self.encoding_error("its header")
        self.paths = {name: (name,) for name in csv_header.column_names(names)}
        lines = head[start:].split(b"\n")
        sample = b"\n".join(lines[max(0, end - 1) : end + 50]).decode(errors="replace")
        self.spaced = 0 < sample.count(self.separator) == sample.count(f"{self.separator} ")
        return min(len(head), start + sum(len(line) + 1 for line in lines[:end]))

    def cut(self, data: bytes) -> int:
        return self._grammar.last_record_end(data)

    def admits(self, text: bytes) -> bool:
        rows = with_last_newline(text[len(self.header) :])
        return (
            super().admits(text)
            and (
                self.header.endswith(b"\n")
                or rows.partition(b"\n")[0].count(self.separator.encode()) == len(self.paths) - 1
            )
            and not self.spaced
            and (
                not self.quoted
                or b'"' not in rows
                or bool(csv_records.measure(rows, self._byte[0], True))
            )
        )

    def frames(self, part: Stretch, accounts: Accounts, names: list[str] | None = None) -> Frames:
        if not self.paths:
            return
        # It takes two columns to tell a repeated header from a row.
        own = list(self.paths)
        wanted = [
            n for n in own if names is None or n in names or (len(names) < 2 and n in own[:2])
        ]
        yield self._parsed((b"", np.empty(0, np.int64)), wanted)  # so that its columns are known
        for chunk in self.chunks(part, accounts):
            if len(separator := self.separator.encode()) > 1:
                chunk = chunk._replace(data=chunk.data.replace(separator, _STAND_IN))
            frame = self._parsed(self._sound(chunk, accounts), wanted)
            if self.quoted and self.options.quotes is None and b'"' in chunk.data:
                self._refuse_swallowed_rows(chunk, frame[LINE], accounts)
            yield self._without_repeated_headers(frame, accounts)

    @property
    def _byte(self) -> bytes:
        return separator if len(separator := self.separator.encode()) == 1 else _STAND_IN

    @property
    def _grammar(self) -> csv_records.Grammar:
        return csv_records.Grammar(self._byte, self.quoted, self.spaced)

    def _parsed(self, sound: Sound, names: list[str]) -> pl.DataFrame:
        # With a header in front, Polars can't mistake the first bytes for a BOM or an archive.
        numbers = {str(number): name for number, name in enumerate(self.paths)}
        frame = pl.read_csv(
            self._byte.join(map(str.encode, numbers)) + b"\n" + sound[0],
            columns=[number for number, name in numbers.items() if name in set(names)],
            separator=self._byte.decode(),
            quote_char='"' if self.quoted else None,
            infer_schema=False,
            empty_string_is_null=False,
        )
        frame = frame.rename({number: numbers[number] for number in frame.columns})
        return frame.with_columns(pl.Series(LINE, sound[1]))

    def _sound(self, chunk: Chunk, accounts: Accounts) -> Sound:
        data = chunk.data
        records = csv_records.measure(data, self._byte[0], self.quoted)
        if records is None or self.spaced or not is_utf8(data):
            return self._one_by_one(chunk, accounts)
        ends, widths, lines = records
        starts, lines = np.append(0, ends[:-1]), lines + chunk.line
        odd = np.flatnonzero((widths != len(self.paths)) | self._may_be_blank(data, starts))
        if len(odd) > len(ends) // 20:
            return self._one_by_one(chunk, accounts)
        pieces, is_kept, at = [], np.ones(len(ends), bool), 0
        for row in odd:
            mended, _ = self._one_by_one(Chunk(data[starts[row] : ends[row]], lines[row]), accounts)
            pieces += [data[at : starts[row]], mended]
            is_kept[row], at = bool(mended), ends[row]
        return (b"".join([*pieces, data[at:]]), lines[is_kept]) if pieces else (data, lines)

    def _may_be_blank(self, data: bytes, starts: NDArray[np.intp]) -> NDArray[np.bool]:
        """True for records that start with blanks for as far as a row of empty cells would."""
        text, blank = np.frombuffer(data, np.uint8), np.zeros(256, bool)
        blank[list(self._blanks)] = True
        maybe = np.flatnonzero(blank[text[starts]])
        for step in range(1, len(self.paths)):
            maybe = maybe[blank[text.take(starts[maybe] + step, mode="clip")]]
        flags = np.zeros(len(starts), bool)
        flags[maybe] = True
        return flags

    @property
    def _blanks(self) -> bytes:
        return self._byte + b" \t\r\n" + b'"' * self.quoted

    def _one_by_one(self, chunk: Chunk, accounts: Accounts) -> Sound:
        """Name the bad records, and write the others as Polars expects them."""
        width, blanks, line = len(self.paths), self._blanks, chunk.line
        sound, lines, empty = [], [], []
        for record, fields in self._grammar.records(chunk.data):
            if fields is None:
                accounts.reject([line], f"a stray quote (see {self.options.flag('quotes')} none)")
            elif not record.strip(blanks):
                empty.append(line)
            elif len(fields) < width or b"".join(fields[width:]).strip(blanks):
                accounts.reject([line], f"{len(fields)} fields where the header has {width}")
            elif not is_utf8(record):
                raise self.fail(line, accounts, self.encoding_error)
            else:
                sound.append(self._byte.join(fields[:width]) + b"\n")
                lines.append(line)
            line += record.count(b"\n")
        accounts.skip(EMPTY, empty)
        return b"".join(sound), np.array(lines, np.int64)

    def _refuse_swallowed_rows(self, chunk: Chunk, starts: pl.Series, accounts: Accounts) -> None:
        """Two stray quotes make valid CSV, with all the rows between them as one field."""
        bounds = np.append(starts.to_numpy() - chunk.line, count_lines(chunk.data))
        long = np.flatnonzero(np.diff(bounds) > 1)
        if len(self.paths) < 2 or not len(long) or self.files[0].format == "workbook":
            return
        lines, grammar = chunk.data.split(b"\n"), self._grammar
        for first, end in zip(bounds[long], bounds[long + 1], strict=True):
            if lines[first].count(self._byte) == len(self.paths) - 1:
                record, _ = next(grammar.records(b"\n".join(lines[first:end]) + b"\n"))
                counts = [line.count(self._byte) for line in record.split(b"\n")[:-1]]
                if len(counts) > 1 and set(counts) == {len(self.paths) - 1}:
                    quotes = self.options.flag("quotes")
                    fault = (
                        f"makes one field of {len(counts):,} lines that look like rows: "
                        f"give {quotes} none if it is stray, or {quotes} csv"
                    )
                    raise self.fail(
                        chunk.line + first, accounts, f"the quote on {{}} {fault}".format
                    )

    def _without_repeated_headers(self, frame: pl.DataFrame, accounts: Accounts) -> pl.DataFrame:
        """Files joined with `cat` repeat their header."""
        names, known = frame.columns[:-1], set(map(plain, self.paths)) - {""}
        if len(names) < 2 or not known:
            return frame
        endings = [name[-3:] for name in known] + [name.strip()[-3:] for name in self.paths if name]
        last = frame[names[-1]]
        if not (maybe := last.str.contains_any(endings, ascii_case_insensitive=True)).any():
            return frame
        suspects = frame.filter(maybe)
        bare = suspects[last.name].str.replace_all(r"[\W_]", "").str.to_lowercase()
        repeats = []
        for *cells, line in suspects.filter(bare.is_in(known)).iter_rows():
            found = list(map(plain, cells))
            if found == list(map(plain, names)):
                repeats.append(line)
            elif len(set(found) & known) == len(names):
                fault = (
                    "{} is a header with the columns in another order: give the files one by one"
                )
                raise self.fail(line, accounts, fault.format)
        accounts.skip(REPEATED_HEADER, repeats)
        return frame.filter(~frame[LINE].is_in(repeats)) if repeats else frame
