"""One reader for each kind of file, and which one a file gets."""

from collections.abc import Sequence

from ...errors import InputError
from ...options import InputOptions
from ..columns import Column
from ..compression import uncompressed_name
from ..file import InputFile
from ..not_rows import check_readable
from ..text import HEAD, open_text
from .columnar import Arrow, Orc, Parquet
from .databases import Lmdb, Version
from .delimited import Delimited
from .json_records import Json, is_json
from .logs import AccessLog, Lines, layout_of
from .reader import FileReader

_READERS: dict[str, type[FileReader]] = {
    "csv": Delimited,
    "tsv": Delimited,
    "workbook": Delimited,
    "jsonl": Json,
    "lines": Lines,
    "access-log": AccessLog,
    "parquet": Parquet,
    "lmdb": Lmdb,
    "store": Version,
}
_ENDINGS = {"csv": "csv", "tsv": "csv", "psv": "csv", "jsonl": "jsonl", "ndjson": "jsonl"}
_ENDINGS |= {"json": "jsonl", "parquet": "parquet"}
_COLUMNAR: dict[bytes, type[FileReader]] = {b"PAR1\x15": Parquet, b"ARROW1\0": Arrow, b"ORC": Orc}


def ending_of(file: InputFile) -> str | None:
    return _ENDINGS.get(uncompressed_name(file.origin.lower()).rpartition(".")[2])


def wants_columns(columns: Sequence[Column] | None) -> bool:
    """Or else any text will do."""
    return any(column.name != "line" for column in columns or ())


def reader_for(file: InputFile, options: InputOptions, columns: Sequence[Column]) -> FileReader:
    if file.format in _READERS:
        return _READERS[file.format]([file], options)
    if options.format in ("lmdb", "store"):
        raise InputError(f"--format {options.format} takes a folder, and this is a file")
    with open_text(file, options) as text:
        check_readable(text.start, wants_columns(columns) and not options.format)
        for magic, reader in _COLUMNAR.items():
            if text.start.startswith(magic) and b"\0" in text.start:
                return reader([file], options)
        kind = options.format or ending_of(file) or _by_content(text.read(HEAD), options, columns)
    return _READERS[kind]([file], options)


def _by_content(head: bytes, options: InputOptions, columns: Sequence[Column]) -> str:
    if options.separator or options.columns:
        return "csv"
    if is_json(head):
        return "jsonl"
    if columns and not wants_columns(columns):
        return "lines"
    return "access-log" if layout_of(head) else "csv" if columns else "lines"
