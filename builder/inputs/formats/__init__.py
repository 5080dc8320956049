"""One reader for each kind of file, and which one a file gets."""

from collections.abc import Sequence

from ...errors import InputError
from ...options import InputOptions
from ..columns import Column
from ..file import InputFile
from ..files import uncompressed_name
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
_NOT_READ = {  # by where a file has which bytes
    (257, b"ustar"): "a tar archive: unpack it",
    (0, b"Obj\x01"): "an Avro file: export it as Parquet or JSON",
    (0, b"7z\xbc\xaf"): "a 7-Zip archive: unpack it",
    (0, b"SQLite format 3\0"): "an SQLite database: export the table as CSV",
    (0, b"PK\x03\x04"): "an archive within an archive: unpack it",
    (0, b"\x1f\x8b"): "an archive within an archive: unpack it",
    (0, b"\xff\xff\xff\xff"): "an Arrow stream: save it as an Arrow file, or as Parquet",
}


def ending_of(file: InputFile) -> str | None:
    return _ENDINGS.get(uncompressed_name(file.origin.lower()).rpartition(".")[2])


def reader_for(file: InputFile, options: InputOptions, columns: Sequence[Column]) -> FileReader:
    if file.format in _READERS:
        return _READERS[file.format]([file], options)
    if options.format in ("lmdb", "store"):
        raise InputError(f"--format {options.format} takes a folder, and this is a file")
    with open_text(file, options) as text:
        for (at, magic), what in _NOT_READ.items():
            if text.start.startswith(magic, at):
                raise InputError(f"it is {what}")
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
    if [column.name for column in columns] == ["line"]:
        return "lines"
    return "access-log" if layout_of(head) else "csv" if columns else "lines"
