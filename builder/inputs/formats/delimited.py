"""CSV and its relatives. Every field is read as text, so no ID is ever changed by a guess."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ....store.version.contents import EMPTY, REPEATED_HEADER, plain
from ...rows.batches import Frames
from ...rows.kernels import any_could_spell, count_lines
from ..accounts import Accounts
from ..columns import LINE, Column
from ..text import Chunk, is_utf8, with_last_newline
from . import csv_doubts, csv_header, csv_records
from .escapes import MASKED_NEWLINE, Dialect, masked_newlines
from .line_based import Stretch, TextReader

_STAND_IN = b"\x1f"  # for a separator of several bytes, which Polars doesn't take
_DIRECTIVES = re.compile(rb"(?:#[A-Z][\w-]*:.*\n)*")
type Sound = tuple[bytes, NDArray[np.int64]]  # records that Polars may have, and their lines


@dataclass
class Delimited(TextReader):
    separator: str = ","
    quoted: bool = True
    spaced: bool = False  # each separator is followed by a space
    starts_like_a_dump: bool = False

    takes = ("encoding", "separator", "quotes", "escapes", "columns")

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
        head = self._masked(head)
        text = head[start:].decode(errors="surrogateescape")
        has_quotes = options.escapes == "quoted" or options.quotes == "csv"
        if options.escapes == "backslash" and not has_quotes:
            text = text.replace('"', "'")  # so that none is taken to open a field
        known = self._known_separator()
        self.separator = known or csv_header.find_separator(text, columns, len(names))
        has_quotes |= options.quotes is None and options.escapes != "backslash"
        self.quoted = self._is_sheet or (has_quotes and len(self.separator.encode()) == 1)
        rows, end = csv_header.sample_rows(text, self.separator), 0
        if rows and not names:
            header = csv_header.find_header(rows, columns)
            names, end = (
                csv_header.column_names(header.cells),
                csv_header.end_of(header, rows, text.split("\n")),
            )
            if not is_utf8("".join(names).encode(errors="surrogateescape")):
                raise self.encoding_error("its header")
        self.paths = {name: (name,) for name in csv_header.column_names(names)}
        self.starts_like_a_dump = csv_doubts.has_signs_of_a_dump(self, head)
        lines = head[start:].split(b"\n")
        if options.escapes == "backslash" and not options.quotes:
            csv_doubts.check_not_quoted(self, lines[end : end + 50])
        sample = b"\n".join(lines[max(0, end - 1) : end + 50]).decode(errors="replace")
        sample = re.sub(r'"[^"]*"', '""', sample)  # a separator within quotes is text
        self.spaced = 0 < sample.count(self.separator) == sample.count(f"{self.separator} ")
        return min(len(head), start + sum(len(line) + 1 for line in lines[:end]))

    def cut(self, data: bytes) -> int:
        return self.grammar.last_record_end(self._masked(data))

    def admits(self, text: bytes) -> bool:
        rows = self._masked(with_last_newline(text[len(self.header) :]))
        width = rows.partition(b"\n")[0].count(self.separator.encode()) + 1
        if self.spaced or not super().admits(text) or csv_header.without_footer(rows) != rows:
            return False
        if not self.header.endswith(b"\n") and width != len(self.paths):
            return False
        if self._may_escape and csv_doubts.may_have_escapes(self, rows):
            return False
        if not self.quoted or b'"' not in rows:
            return True
        return bool(csv_records.measure(rows, self.byte[0], True))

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
            chunk = chunk._replace(data=self.with_one_byte(csv_header.without_footer(chunk.data)))
            if not chunk.data:
                continue
            rows = self.rows_of(chunk, wanted, accounts)
            if self._may_escape and len(self.files) == 1:  # `admits` has looked at any others
                read = [name for name in wanted if names is None or name in names]
                csv_doubts.check_escapes(self, chunk, rows.select(*read, LINE), accounts)
            may_be_stray = self.quoted and not (
                self.options.quotes or self._dialect or self._is_sheet
            )
            if may_be_stray and b'"' in chunk.data:
                csv_doubts.check_quotes(self, chunk, rows[LINE], accounts)
            yield self._without_repeated_headers(rows, accounts)

    def rows_of(self, chunk: Chunk, names: list[str], accounts: Accounts) -> pl.DataFrame:
        if not (dialect := self._dialect):
            return self._parsed(self._sound(chunk, accounts), names)
        masked = dialect.masked(chunk.data)
        if not masked.endswith(b"\n"):
            last = chunk.line + count_lines(chunk.data) - 1
            raise self.fail(last, accounts, "it is cut: {} ends in a backslash".format)
        sound = self._sound(chunk._replace(data=masked), accounts)
        rows = self._parsed(sound, names)
        return rows.with_columns(map(dialect.decoded, rows.drop(LINE)))

    def with_one_byte(self, data: bytes) -> bytes:
        separator = self.separator.encode()
        return data.replace(separator, _STAND_IN) if len(separator) > 1 else data

    @property
    def byte(self) -> bytes:
        separator = self.separator.encode()
        return separator if len(separator) == 1 else _STAND_IN

    @property
    def grammar(self) -> csv_records.Grammar:
        return csv_records.Grammar(self.byte, self.quoted, self.spaced)

    @property
    def _is_sheet(self) -> bool:
        return self.files[0].format == "workbook"

    @property
    def _may_escape(self) -> bool:
        return self.options.escapes is None and not self._is_sheet

    @property
    def _dialect(self) -> Dialect | None:
        escapes = self.options.escapes
        if escapes is None or escapes == "none" or self._is_sheet:
            return None
        return Dialect(escapes, self.byte)

    def _known_separator(self) -> str | None:
        if self._is_sheet:
            return ","
        if self.options.format == "tsv":
            return self.options.separator or "\t"
        return self.options.separator

    def _masked(self, data: bytes) -> bytes:
        return dialect.masked_in_place(data) if (dialect := self._dialect) else data

    def _parsed(self, sound: Sound, names: list[str]) -> pl.DataFrame:
        # With a header in front, Polars can't mistake the first bytes for a BOM or an archive.
        numbers = {str(number): name for number, name in enumerate(self.paths)}
        frame = pl.read_csv(
            self.byte.join(map(str.encode, numbers)) + b"\n" + sound[0],
            columns=[number for number, name in numbers.items() if name in set(names)],
            separator=self.byte.decode(),
            quote_char='"' if self.quoted else None,
            infer_schema=False,
            empty_string_is_null=False,
        )
        frame = frame.rechunk().rename({number: numbers[number] for number in frame.columns})
        return frame.with_columns(pl.Series(LINE, sound[1]))

    def _sound(self, chunk: Chunk, accounts: Accounts) -> Sound:
        data = chunk.data
        records = csv_records.measure(data, self.byte[0], self.quoted)
        if records is None or self.spaced or not is_utf8(data):
            return self._one_by_one(chunk, accounts)
        ends, widths, lines = records
        starts, lines = np.append(0, ends[:-1]), lines + chunk.line
        if self._dialect:
            lines += np.searchsorted(masked_newlines(data), starts)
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
        maybe = np.flatnonzero(blank.take(text.take(starts)))
        for step in range(1, len(self.paths)):
            maybe = maybe[blank[text.take(starts[maybe] + step, mode="clip")]]
        flags = np.zeros(len(starts), bool)
        flags[maybe] = True
        return flags

    @property
    def _blanks(self) -> bytes:
        return self.byte + b" \t\r\n" + b'"' * self.quoted

    def _one_by_one(self, chunk: Chunk, accounts: Accounts) -> Sound:
        """Name the bad records, and write the others as Polars expects them."""
        width, blanks, line = len(self.paths), self._blanks, chunk.line
        sound, lines, empty = [], [], []
        for record, fields in self.grammar.records(chunk.data):
            if fields is None:
                accounts.reject([line], self._stray_quote(record))
            elif not record.strip(blanks):
                empty.append(line)
            elif len(fields) < width or b"".join(fields[width:]).strip(blanks):
                accounts.reject([line], f"{len(fields)} fields where the header has {width}")
            elif not is_utf8(record):
                raise self.fail(line, accounts, self.encoding_error)
            else:
                sound.append(self.byte.join(fields[:width]) + b"\n")
                lines.append(line)
            line += record.count(b"\n") + record.count(MASKED_NEWLINE)
        accounts.skip(EMPTY, empty)
        return b"".join(sound), np.array(lines, np.int64)

    def _stray_quote(self, record: bytes) -> str:
        if b'\\"' in record and not self.options.escapes:
            return f"a quote behind a backslash (see {self.options.flag('escapes')} quoted)"
        return f"a stray quote (see {self.options.flag('quotes')} none)"

    def _without_repeated_headers(self, frame: pl.DataFrame, accounts: Accounts) -> pl.DataFrame:
        """Files joined with `cat` repeat their header."""
        names, known = frame.columns[:-1], set(map(plain, self.paths)) - {""}
        if len(names) < 2 or not known:
            return frame
        if not all(any_could_spell(frame[name], "".join(known).encode()) for name in names):
            return frame
        bare = frame[names[-1]].str.replace_all(r"[\W_]", "").str.to_lowercase()
        repeats = []
        for *cells, line in frame.filter(bare.is_in(known)).iter_rows():
            found = [plain(cell or "") for cell in cells]
            if found == list(map(plain, names)):
                repeats.append(line)
            elif len(set(found) & known) == len(names):
                fault = (
                    "{} is a header with the columns in another order: give the files one by one"
                )
                raise self.fail(line, accounts, fault.format)
        accounts.skip(REPEATED_HEADER, repeats)
        return frame.filter(~frame[LINE].is_in(repeats)) if repeats else frame
