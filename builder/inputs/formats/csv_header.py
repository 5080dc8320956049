"""Finds a delimited file's separator, header and footer."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from ...errors import InputError
from ..columns import Column, Names
from ..text import MAX_RECORD

SEPARATORS = ",\t;|\x01"  # the last is Hive's
# What a database's own client prints around the rows.
_UNDERLINE = re.compile(r"[ +-]*--[ +-]*").fullmatch
_FOOTER = re.compile(rb"(?m)^(?:\(\d+ rows?(?: affected)?\)|\d+ rows? selected\.|\\\.)\s*\Z")
_PADDED = "it is a table laid out for reading, with padded cells: export it as CSV"
_SAMPLE_ROWS = 200
csv.field_size_limit(MAX_RECORD)


class Row(NamedTuple):
    cells: list[str]
    end: int  # in lines

    @property
    def width(self) -> int:
        """Without the empty cells that a spreadsheet pads a title with."""
        return max((n for n, cell in enumerate(self.cells, 1) if cell.strip()), default=0)


def sample_rows(head: str, separator: str) -> list[Row]:
    """The first rows that are not blank."""
    lines = io.StringIO(head, newline="\n")
    if len(separator) > 1:
        cells = (line.rstrip("\r\n").split(separator) for line in lines)
        rows = [Row(row, line) for line, row in enumerate(islice(cells, _SAMPLE_ROWS), 1)]
    else:
        reader = csv.reader(
            (line.replace("\r", "") for line in lines), delimiter=separator, skipinitialspace=True
        )
        rows = [Row(cells, reader.line_num) for cells in islice(reader, _SAMPLE_ROWS)]
    return [row for row in rows if row.width]


def find_separator(head: str, columns: Sequence[Column], width: int | None) -> str:
    """The one that gives the job its columns; failing that, the most rows of equal length.

    `csv.Sniffer` counts characters, and so is misled by a title or by decimal commas.
    """

    def merit(separator: str) -> tuple[bool, int, int]:
        rows = sample_rows(head, separator)
        usual, count = Counter(len(row.cells) for row in rows).most_common(1)[0] if rows else (1, 0)
        if usual == 1 or 2 * count < len(rows) - 10:
            return False, 0, 0
        fits = usual == width if width else _by_names(rows, columns) is not None
        return fits, count, usual

    return max(SEPARATORS, key=merit)


def find_header(rows: list[Row], columns: Sequence[Column]) -> Row:
    """The row that names the job's columns; failing that, the first that is no title."""
    usual = Counter(row.width for row in rows).most_common(1)[0][0]
    # A title is narrow, or stands apart. Any other short row is taken for the header, so that a
    # mismatch is reported and no row of data takes its place in silence.
    by_width = next(
        row
        for row, following in zip(rows, [*rows[1:], rows[-1]], strict=True)
        if row.width >= usual or (2 * row.width > usual and following.end == row.end + 1)
    )
    by_names = _by_names(rows, columns)
    if by_names and (by_names.end > by_width.end or by_names.width > 1):
        return by_names
    return by_width


def end_of(header: Row, rows: list[Row], lines: list[str]) -> int:
    """Its last line, which may be dashes under each name."""
    if lines[header.end - 1].startswith("+--"):
        raise InputError(_PADDED)
    below = [row for row in rows if row.end > header.end][:2]
    if not below or not _UNDERLINE("".join(below[0].cells)):
        return header.end
    cells = [cell for row in (header, *below) for cell in row.cells]
    is_padded = any(cell.endswith(" ") for cell in cells) or lines[header.end - 1].startswith(" ")
    if is_padded or re.search(r"-[ +]-", "".join(below[0].cells)):
        raise InputError(_PADDED)
    names_and_dashes = zip(header.cells, below[0].cells, strict=False)
    if all(len(dashes) >= len(name) for name, dashes in names_and_dashes):
        return below[0].end
    return header.end


def without_footer(data: bytes) -> bytes:
    found = _FOOTER.search(data, max(0, len(data) - 64))
    return data[: found.start()] if found else data


def column_names(cells: list[str]) -> list[str]:
    """Stripped, and made unique: a second `price` is `price (2)`."""
    names, seen = [], Counter[str]()
    for cell in cells:
        seen[name := cell.strip()] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def _by_names(rows: list[Row], columns: Sequence[Column]) -> Row | None:
    if not any(column.is_needed for column in columns):
        return None
    return next((r for r in rows[:30] if Names(column_names(r.cells)).suffice_for(columns)), None)
