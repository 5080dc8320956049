"""Signs that a delimited file is not written as it is being read. Each stops the build.

The message names the option that settles the doubt, with the likelier value first.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from ...errors import InputError
from ...options import PLACEHOLDERS
from ...rows.kernels import count_lines
from ..accounts import Accounts
from ..columns import LINE
from ..text import Chunk
from .escapes import NULL, Dialect, has_escapes
lazy from .delimited import Delimited

_WRITERS = {
    "quoted": "Spark escapes within quotes",
    "backslash": "a database's dump escapes its text",
}


def check_quotes(reader: Delimited, chunk: Chunk, starts: pl.Series, accounts: Accounts) -> None:
    """Two stray quotes make valid CSV, with all the rows between them as one field."""
    bounds = np.append(starts.to_numpy() - chunk.line, count_lines(chunk.data))
    long, separators = np.flatnonzero(np.diff(bounds) > 1), len(reader.paths) - 1
    if separators < 1 or not len(long):
        return
    lines = chunk.data.split(b"\n")
    for first, end in zip(bounds[long], bounds[long + 1], strict=True):
        if lines[first].count(reader.byte) != separators:
            continue
        record, _ = next(reader.grammar.records(b"\n".join(lines[first:end]) + b"\n"))
        counts = [line.count(reader.byte) for line in record.split(b"\n")[:-1]]
        if len(counts) > 1 and set(counts) == {separators}:
            quotes = reader.options.flag("quotes")
            fault = (
                f"the quote on {{}} makes one field of {len(counts):,} lines that look like rows: "
                f"give {quotes} none if it is stray, or {quotes} csv"
            )
            raise reader.fail(chunk.line + first, accounts, fault.format)


def check_escapes(reader: Delimited, chunk: Chunk, rows: pl.DataFrame, accounts: Accounts) -> None:
    """`rows` has what was read from the chunk. Escapes in other columns do no harm."""
    if b"\\" not in chunk.data:
        return
    dialects = [d for d in _plausible(reader, chunk.data) if reader.detected.get(_key(d), True)]
    if not (dialects and has_escapes(chunk.data) and _may_matter(rows, accounts)):
        return
    for dialect in dialects:
        if not _could_have_written(reader, dialect, chunk.data):
            reader.detected[_key(dialect)] = False
            continue
        is_cut = not dialect.masked(chunk.data).endswith(b"\n")
        if is_cut or not dialect.shows_in(chunk.data):
            continue
        options = replace(reader.options, escapes=dialect.escapes)
        other = replace(reader, options=options, quoted=dialect.escapes == "quoted")
        line = _first_difference(rows, other.rows_of(chunk, rows.columns[:-1], Accounts()))
        if line is not None and _holds_throughout(reader, other, dialect):
            escapes = reader.options.flag("escapes")
            fault = (
                f"{{}} has a backslash, as when {_WRITERS[dialect.escapes]}: give {escapes} "
                f"{dialect.escapes}, or {escapes} none to keep every backslash as it is"
            )
            raise reader.fail(line, accounts, fault.format)


def may_have_escapes(reader: Delimited, data: bytes) -> bool:
    return has_escapes(data) and any(
        _could_have_written(reader, dialect, data) and dialect.shows_in(data)
        for dialect in _plausible(reader, data)
    )


def has_signs_of_a_dump(reader: Delimited, data: bytes) -> bool:
    r"""In ordinary CSV, `\n` or `C:\temp` is far likelier to be just that."""
    signs = (NULL.encode(), b"\\\n", b"\\" + reader.byte)
    return reader.separator not in ",;" or any(sign in data for sign in signs)


def check_not_quoted(reader: Delimited, lines: list[bytes]) -> None:
    """Read as a dump, a file with quoted fields would keep their quotes."""
    rows = [line.rstrip(b"\r").split(reader.byte) for line in lines if line.strip()]
    columns = zip(*rows, strict=False)
    if any(all(re.fullmatch(rb'".*"', cell) for cell in column) for column in columns):
        quotes, escapes = map(reader.options.flag, ("quotes", "escapes"))
        fault = f"give {escapes} quoted, or {quotes} none if the quotes are part of the text"
        raise InputError(f"one of its columns is in quotes: {fault}")


def _plausible(reader: Delimited, data: bytes) -> Iterator[Dialect]:
    if b'"' in data:
        yield Dialect("quoted", reader.byte)
    if reader.starts_like_a_dump or has_signs_of_a_dump(reader, data):
        yield Dialect("backslash", reader.byte)


def _may_matter(rows: pl.DataFrame, accounts: Accounts) -> bool:
    if any(account.malformed for account in accounts.files):
        return True
    cells = (c.filter(c.str.contains("\\", literal=True)) for c in rows.drop(LINE))
    return not all(column.is_in(PLACEHOLDERS).all() for column in cells)


def _key(dialect: Dialect) -> tuple[str, str]:
    """Among the reader's detected."""
    return "escapes", dialect.escapes


def _first_difference(plain: pl.DataFrame, escaped: pl.DataFrame) -> int | None:
    plain, escaped = (
        rows.with_columns(pl.col(pl.String).fill_null(NULL)) for rows in (plain, escaped)
    )
    return escaped.join(plain, plain.columns, "anti")[LINE].min()  # type: ignore[return-value]


def _holds_throughout(reader: Delimited, escaped: Delimited, dialect: Dialect) -> bool:
    """The whole file decides, so that it does not matter which of its parts this is."""
    if (key := _key(dialect)) not in reader.detected:
        chunks = escaped.chunks(reader.parts[0]._replace(size=None), Accounts())
        reader.detected[key] = all(_could_have_written(reader, dialect, c.data) for c in chunks)
    return bool(reader.detected[key])


def _could_have_written(reader: Delimited, dialect: Dialect, data: bytes) -> bool:
    width, grammar = len(reader.paths), reader.grammar
    return dialect.could_have_written(
        reader.with_one_byte(data), width, lambda text, at: grammar.width_at(text, at) == width
    )
