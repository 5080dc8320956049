"""The one rule for what is no file of rows. It names what the file is instead.

A **side file** is one that tools leave beside their data. It is passed over, and the report says
so. Any other such file may hold rows that can't be read, and so is refused.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from ..errors import InputError
from .columns import Column, Names
from .compression import uncompressed_name

_DESCRIPTION = "a description of other files"
_UNREADABLE = {  # by where a file has which bytes
    (257, b"ustar"): "a tar archive: unpack it",
    (0, b"Obj\x01"): "an Avro file: export it as Parquet or JSON",
    (0, b"7z\xbc\xaf"): "a 7-Zip archive: unpack it",
    (0, b"SQLite format 3\0"): "an SQLite database: export the table as CSV",
    (0, b"PGDMP\x01"): "a PostgreSQL archive: restore it, and export the table with COPY",
    (0, b"PGCOPY\n\xff"): "PostgreSQL's binary COPY: export the table as text or CSV",
    (0, b"PK\x03\x04"): "an archive within an archive: unpack it",
    (0, b"\x1f\x8b"): "an archive within an archive: unpack it",
    (0, b"\xff\xff\xff\xff"): "an Arrow stream: save it as an Arrow file, or as Parquet",
    (0, b"SEQ\x06"): "a Hadoop sequence file: export it as Parquet",
    (0, b"%PDF-"): "a PDF document",
}
_MARKUP = re.compile(rb"(?i)\s*<(?:!doctype html|html[ >]|\?xml )").match
_SQL_ROWS = re.compile(rb"(?m)^(?:INSERT INTO \S+ .*VALUES|COPY \S+ .*FROM stdin;)").search
_SQL = re.compile(rb"\s*(?:--|/\*|PRAGMA |BEGIN|CREATE |INSERT |SET )").match
_BY_NAME = {
    "a checksum": r".*\.(md5|sha\d*|checksum)|(md5|sha\d*)sums?(\.txt)?|checksums?(\.txt)?",
    "an SQL script": r".*\.(sql|ddl)",
    _DESCRIPTION: r".*\.(metadata|manifest|avsc|xsd|fmt|ctl|idx)"
    r"|metadata|schema\.ini|@\..*json",
    "a document": r"(readme|license|notice)(\.txt)?|.*\.(md|pdf|docx?|png|jpe?g)",
    "a marker": r".*\.(done|ready|lock)|elbaccesslogtestfile|thumbs\.db|desktop\.ini",
}
_HAS_KNOWN_NAME = re.compile("|".join(_BY_NAME.values())).fullmatch
# Real data has such names too, so the content must agree.
_MAY_DESCRIBE = re.compile(r"manifest|metadata|schema|summary|_info_|symlink").search
_DESCRIBING = re.compile(r'(?i)"(?:entries|indexes|fields|files|\w*export\w*|manifest\w*)"\s*:')


def check_readable(start: bytes, wants_columns: bool) -> None:
    for (at, magic), what in _UNREADABLE.items():
        if start.startswith(magic, at):
            raise InputError(f"it is {what}")
    if wants_columns and _MARKUP(start):
        raise InputError("it is HTML or XML, and no file of rows: export it as CSV or JSON")
    if wants_columns and _SQL(start) and _SQL_ROWS(start):
        raise InputError("it is an SQL script, and no file of rows: export the table as text")


def telling_start(name: str, start: bytes) -> str:
    """What `side_files` must see of a file's content, which for most is nothing."""
    return start.decode(errors="replace") if _MAY_DESCRIBE(name.lower()) else ""


def side_files(files: Sequence[tuple[str, str]], columns: Sequence[Column]) -> list[str | None]:
    """For each file's name and telling start: what kind of side file it is, if any."""
    kinds = [_by_name(uncompressed_name(name.lower())) for name, _ in files]
    data = {name for (name, start), kind in zip(files, kinds, strict=True) if not (start or kind)}
    return [
        _DESCRIPTION if start and _describes(name, start, data, columns) else kind
        for (name, start), kind in zip(files, kinds, strict=True)
    ]


def _by_name(name: str) -> str | None:
    if not _HAS_KNOWN_NAME(name):  # as most have not
        return None
    return next(kind for kind, pattern in _BY_NAME.items() if re.fullmatch(pattern, name))


def _describes(name: str, text: str, data: set[str], columns: Sequence[Column]) -> bool:
    """A list of the other files; or JSON about them, which lacks the job's columns."""
    text = text.strip()
    first_line = text.partition("\n")[0].strip()
    if not text.startswith("{"):
        folder, _, listed = first_line.rpartition("/")
        return listed in data and not re.search(r"[,;\t|]", folder)
    if _has_columns(first_line, columns) or _has_columns(text, columns):
        return False
    if not data.isdisjoint(re.findall(r'/([^/"]+)"', text)):
        return True
    has_rows = re.search(r"\}\s*\n\{", text) or re.search(r"\.(jsonl|ndjson)\b", name)
    return not has_rows and bool(_DESCRIBING.search(text))


def _has_columns(text: str, columns: Sequence[Column]) -> bool:
    try:
        row = msgspec.json.decode(text, type=dict)
    except msgspec.DecodeError:
        return False
    return any(column.is_needed for column in columns) and Names(_paths(row)).suffice_for(columns)


def _paths(row: dict[str, Any]) -> Iterator[str]:
    for name, value in row.items():
        yield name
        if isinstance(value, dict):
            yield from (f"{name}.{path}" for path in _paths(value))
