"""CSV and its relatives. Every field is read as text, so no ID is ever changed by a guess."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ...errors import InputError
from ...tally import Tally
from ..columns import LINE, plain
from ..text import Chunk, after_last_line, count_lines, encoding_error, is_utf8, looks_wide
from . import csv_header, csv_records
from .textual import Part, TextReader

_STAND_IN = "\x1f"  # for a separator of several bytes, which neither parser takes


@dataclass
class Delimited(TextReader):
    separator: str = ","
    names: list[str] = field(default_factory=list)
    quoted: bool = True
    spaced: bool = False  # each separator is followed by a space

    advice = ". For a file without a header give --columns; for an unusual separator, --separator"

    @property
    def commas_likely(self) -> bool:  # type: ignore[override]
        return self.separator == ";"

    def learn(self, head: bytes) -> int:
        options, text = self.options, head.decode(errors="surrogateescape")
        if looks_wide(head):
            raise encoding_error("it")
        given = list(options.columns or ())
        is_tsv = options.format == "tsv"
        self.separator = options.separator or (
            "\t" if is_tsv else csv_header.find_separator(text, self.selection, len(given))
        )
        self.quoted = len(self.separator.encode()) == 1 and options.quotes != "none"
        rows = csv_header.sample_rows(text, self.separator)
        self.names, end = given, 0
        if rows and not given:
            header = csv_header.find_header(rows, self.selection)
            end = header.end
            self.names = csv_header.column_names(header.cells)
            if not all(is_utf8(name.encode(errors="surrogateescape")) for name in self.names):
                raise encoding_error("its header")
            for name in self.selection.resolve(self.names).values():
                if f"{name} (2)" in self.names:
                    raise InputError(f"two columns are named {name!r}: rename one")
        lines = head.split(b"\n")
        sample = b"\n".join(lines[max(0, end - 1) : end + 50]).decode(errors="replace")
        self.spaced = 0 < sample.count(self.separator) == sample.count(f"{self.separator} ")
        return min(len(head), sum(len(line) + 1 for line in lines[:end]))

    def wanted(self, names: list[str]) -> list[str]:
        # It takes two columns to tell a repeated header from a row.
        wanted = super().wanted(names)
        return wanted if len(wanted) > 1 else [n for n in names if n in (*wanted, *names[:2])]

    def cut(self, data: bytes) -> int:
        if self.quoted:
            return csv_records.last_record_end(data, ord(self.separator))
        return after_last_line(data)

    def frames(self, part: Part, tally: Tally, scratch: str) -> Iterator[pl.DataFrame]:
        if not self.names:
            return
        yield self._frame([], [])  # so that a file without rows still shows its columns
        yield from super().frames(part, tally, scratch)

    def parse(self, chunk: Chunk, tally: Tally) -> pl.DataFrame:
        data, separator = chunk.data, self.separator
        if len(separator.encode()) > 1:
            data, separator = data.replace(separator.encode(), _STAND_IN.encode()), _STAND_IN
        records = csv_records.measure(data, ord(separator), self.quoted)
        if records is None or self.spaced or not is_utf8(data):
            frame = self._parse_carefully(data, chunk.line, separator, tally)
        else:
            frame = self._parse_measured(data, chunk.line, separator, records, tally)
        if self.quoted and self.options.quotes is None and b'"' in data:
            self._refuse_swallowed_rows(chunk, frame[LINE])
        if records is None or self._may_have_header(data, records.ends):
            frame = self._without_repeated_headers(frame, tally)
        return frame

    def _parse_measured(
        self, data: bytes, line: int, separator: str, records: csv_records.Records, tally: Tally
    ) -> pl.DataFrame:
        ends, widths, lines = records
        sizes = np.diff(ends, prepend=0)
        # Rows of the wrong length, and ones so short that they may be blank, get a closer look.
        odd = (widths != len(self.names)) | self._may_be_blank(data, ends - sizes, separator)
        if np.count_nonzero(odd) > len(odd) // 20:
            return self._parse_carefully(data, line, separator, tally)
        others = [
            self._parse_carefully(data[end - size : end], line + int(at), separator, tally)
            for end, size, at in zip(ends[odd], sizes[odd], lines[odd], strict=True)
        ]
        if others:
            data = np.frombuffer(data, np.uint8)[np.repeat(~odd, sizes)].tobytes()
        # With a header in front, Polars can't mistake the first bytes for a BOM or an archive.
        numbers = [str(n) for n in range(len(self.names))]
        wanted = {str(self.names.index(name)): name for name in self.wanted(self.names)}
        frame = pl.read_csv(
            f"{separator.join(numbers)}\n".encode() + data,
            columns=list(wanted),
            separator=separator,
            quote_char='"' if self.quoted else None,
            infer_schema=False,
            empty_string_is_null=False,
        )
        frame = frame.rename(wanted).with_columns(pl.Series(LINE, lines[~odd] + line))
        tally.rows += len(frame)
        others = [other for other in others if len(other)]
        return pl.concat([frame, *others]).sort(LINE) if others else frame

    def _may_be_blank(
        self, data: bytes, starts: NDArray[np.intp], separator: str
    ) -> NDArray[np.bool]:
        """True for records that start with blanks for as far as a row of empty cells would."""
        text = np.frombuffer(data, np.uint8)
        blank = np.zeros(256, bool)
        blank[list(f'{separator} \t\r\n"'.encode())] = True
        maybe = np.flatnonzero(blank[text[starts]])
        for step in range(1, len(self.names)):
            maybe = maybe[blank[text.take(starts[maybe] + step, mode="clip")]]
        flags = np.zeros(len(starts), bool)
        flags[maybe] = True
        return flags

    def _parse_carefully(
        self, data: bytes, line: int, separator: str, tally: Tally
    ) -> pl.DataFrame:
        lines = data.decode(errors="surrogateescape").split("\n")[:-1]
        width, suspect = len(self.names), not is_utf8(data)
        picked = [self.names.index(name) for name in self.wanted(self.names)]
        rows, row_lines = [], []
        for at, cells in csv_records.careful_rows(
            lines, separator, quoted=self.quoted, spaced=self.spaced
        ):
            tally.rows += 1
            if not isinstance(cells, list):
                fault = "a quote that never closes" if cells is None else "a stray quote or return"
                tally.reject(line + at, fault)
            elif not (joined := "".join(cells)).strip():
                tally.skip("empty")
            elif len(cells) < width or "".join(cells[width:]).strip():
                tally.reject(line + at, f"{len(cells)} fields where the header has {width}")
            elif suspect and not is_utf8(joined.encode(errors="surrogateescape")):
                raise encoding_error(f"line {line + at:,}")
            else:
                rows.append([cells[n] for n in picked])
                row_lines.append(line + at)
        return self._frame(rows, row_lines)

    def _frame(self, rows: list[list[str]], lines: list[int]) -> pl.DataFrame:
        names = self.wanted(self.names)
        columns = [
            pl.Series(name, [row[n] for row in rows], pl.String) for n, name in enumerate(names)
        ]
        frame = pl.DataFrame(dict(zip(names, columns, strict=True)))
        return frame.with_columns(pl.Series(LINE, lines, pl.Int64))

    def _refuse_swallowed_rows(self, chunk: Chunk, starts: pl.Series) -> None:
        """Two stray quotes make valid CSV, with all the rows between them as one field."""
        bounds = np.append(starts.to_numpy() - chunk.line, count_lines(chunk.data))
        long = np.flatnonzero(np.diff(bounds) > 2)
        if len(self.names) < 2 or not len(long):
            return
        lines, separator = chunk.data.split(b"\n"), self.separator.encode()
        for first, end in zip(bounds[long], bounds[long + 1], strict=True):
            opens = lines[first].count(b'"') % 2 and separator + b'"' in separator + lines[first]
            if opens and all(
                line.count(separator) == len(self.names) - 1 for line in lines[first:end]
            ):
                raise InputError(
                    f"the quote on line {chunk.line + first:,} makes one field of {end - first:,} "
                    "lines that look like rows: give --quotes none if it is stray, or --quotes csv"
                )

    def _may_have_header(self, data: bytes, ends: NDArray[np.intp]) -> bool:
        """A quick test: whether some record has a name's last letter among its last bytes."""
        lasts = "".join(plain(name)[-1:] for name in self.names)
        telling = np.zeros(256, bool)
        telling[list((lasts + lasts.upper()).encode())] = True
        text = np.frombuffer(data, np.uint8)
        return any(telling[text.take(ends - back, mode="clip")].any() for back in (2, 3, 4))

    def _without_repeated_headers(self, frame: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        """Files joined with `cat` repeat their header."""
        names, known = frame.columns[:-1], sorted(set(map(plain, self.names)) - {""})
        if len(names) < 2 or not known:
            return frame
        endings = list({name.strip()[-2:] for name in self.names} - {""})
        if not frame[names[-1]].str.contains_any(endings, ascii_case_insensitive=True).any():
            return frame
        spellings = "|".join(r"[\W_]*".join(map(re.escape, name)) for name in known)
        suspects = frame.filter(
            frame[names[-1]].str.contains(rf"(?i)^[\W_]*(?:{spellings})[\W_]*$")
        )
        repeats = []
        for *cells, line in suspects.iter_rows():
            found = list(map(plain, cells))
            if found == list(map(plain, names)):
                repeats.append(line)
            elif len(set(found) & set(known)) == len(names):
                raise InputError(
                    f"line {line:,} is a header with the columns in another order: "
                    "give the files one by one"
                )
        tally.skip("repeated header", len(repeats))
        return frame.filter(~frame[LINE].is_in(repeats))
