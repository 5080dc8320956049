"""A first look at each file: its checksum, its format and layout, and the parts to read it in."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from xxhash import xxh3_128

from ..errors import InputError
from ..options import InputOptions
from .columns import Selection
from .files import InputFile
from .formats.databases import Lmdb, Version
from .formats.delimited import Delimited
from .formats.json_lines import JsonLines
from .formats.lines import ACCESS_LOG, AccessLog, Lines
from .formats.parquet import Parquet
from .formats.reader import Reader
from .formats.textual import TextReader
from .text import Packing, compression_of, without_bom

_BINARY: dict[str | None, type[Reader]] = {"parquet": Parquet, "lmdb": Lmdb, "store": Version}
_TEXTUAL: dict[str, type[TextReader]] = {
    "csv": Delimited,
    "tsv": Delimited,
    "jsonl": JsonLines,
    "lines": Lines,
    "access-log": AccessLog,
}
_ENDINGS = {"csv": "csv", "tsv": "csv", "psv": "csv", "jsonl": "jsonl", "ndjson": "jsonl"}
_ENDINGS |= {"json": "jsonl", "parquet": "parquet"}


@dataclass(frozen=True)
class Split:
    """What one map task reads."""

    input: str
    reader: Reader
    part: Any
    checksum: str
    sample: int | None = None  # read only this many rows

    @property
    def place(self) -> str:
        return self.reader.file.origin

    @property
    def identity(self) -> object:
        """All that decides which rows this gives. The file's name and age do not."""
        file = self.reader.file
        layout = {name: value for name, value in vars(self.reader).items() if name != "file"}
        return type(self.reader), layout, self.checksum, self.part, file.part, file.partition_values


def survey(name: str, file: InputFile, options: InputOptions, selection: Selection) -> list[Split]:
    with naming(file):
        checksum = checksum_of(file)
        reader = _reader(file, options, selection)
        return [Split(name, reader, part, checksum) for part in reader.survey()]


def checksum_of(file: InputFile) -> str:
    if file.format == "store":
        return str(file.stamp)
    checksum = xxh3_128()
    with file.open() as stream:
        while data := stream.read(1 << 18):
            checksum.update(data)
    return checksum.hexdigest()


@contextmanager
def naming(file: InputFile) -> Iterator[None]:
    """Make any failure to read the file name it. If the file changed, that is the cause."""
    try:
        yield
    except (InputError, PermissionError, FileNotFoundError) as error:
        file.check_unchanged()
        fault = getattr(error, "strerror", None) or str(error)
        raise InputError(fault if file.origin in fault else f"{file.origin}: {fault}") from None
    file.check_unchanged()


def _reader(file: InputFile, options: InputOptions, selection: Selection) -> Reader:
    if file.format:
        return _BINARY[file.format](file, options, selection)
    with file.open() as stream:
        start = stream.read(8)
    ending = re.sub(r"\.(gz|zst|zstd)$", "", file.origin.lower()).rpartition(".")[2]
    kind = "parquet" if start[:5] == b"PAR1\x15" else options.format or _ENDINGS.get(ending)
    if kind in _BINARY:
        if kind != "parquet":
            raise InputError(f"--format {kind} takes a folder, and this is a file")
        return Parquet(file, options, selection)

    encoding = options.encoding
    if encoding and codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
        encoding = None
    packing = Packing(compression_of(file, start), encoding)
    head = without_bom(Lines(file, options, selection, packing).head())
    packing = packing._replace(bare_cr=b"\r" in head and b"\n" not in head.rstrip())
    return _TEXTUAL[kind or _format_of(head, options, selection)](file, options, selection, packing)


def _format_of(head: bytes, options: InputOptions, selection: Selection) -> str:
    if options.separator or options.columns:
        return "csv"
    lines = head.decode(errors="replace").strip().splitlines()[:5]
    if any(re.match(r'\s*\{\s*"', line) for line in lines[:2]):
        return "jsonl"
    if [column.name for column in selection.columns] == ["line"]:
        return "lines"
    if any(re.match(ACCESS_LOG, line[:4096]) for line in lines):
        return "access-log"
    return "csv" if selection.columns else "lines"
