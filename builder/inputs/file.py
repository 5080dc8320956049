"""One input file, and what is inside a zip archive or a workbook."""

import io
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import polars as pl
from xxhash import xxh3_128
lazy import fastexcel

from ...store.errors import NightkvError, StorageError, is_out_of_room
from ...store.storage import is_url
from ..errors import InputError
lazy from ...store.storage.objects import open_object

DELTA_LOG = "_delta_log"
TABLE_FORMATS = {
    DELTA_LOG: "part of a Delta table: give the table's own folder",
    ".hoodie": "a Hudi table, which can't be read: export it as plain Parquet",
    "_spark_metadata": "a Spark stream's output, which can't be read: export it as plain Parquet",
    "_temporary": "still being written: build afterwards",
}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_ZIP, _OLD_WORKBOOK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# Where the engine has put the files that the running task reads, by their paths.
BROUGHT: dict[str, str] = {}


class FileError(InputError):
    """One that already names its file."""


@dataclass(slots=True)
class InputFile:
    origin: str  # as the manifest and messages name it
    path: str  # where to read it: a pipe or a download lies in scratch
    size: int
    stamp: Any  # changes if the file does; None if an engine brings the file to its tasks
    format: str | None = None  # lmdb, store, zip or workbook, each of which has parts
    part: str | None = None  # a named database, a version, a member or a sheet
    table: str | None = None  # the Delta table that it belongs to, as PATH@VERSION
    partition: dict[str, Any] | None = None  # as that table's log gives it
    checksum: str = ""

    @property
    def constants(self) -> dict[str, Any]:
        """The columns that folders such as `date=2026-01-01` stand for."""
        if self.partition is not None or "=" not in self.origin:
            return self.partition or {}
        above = takewhile(lambda folder: "=" in folder[1:], reversed(self.origin.split("/")[:-1]))
        pairs = (folder.partition("=") for folder in reversed(list(above)))
        return {
            unquote(n): None if value == _HIVE_NULL else unquote(value) for n, _, value in pairs
        }

    def open(self) -> IO[bytes]:
        if self.format == "zip":
            return zipfile.ZipFile(self._source()).open(str(self.part))
        if self.format == "workbook":
            return _as_csv(_workbook(self._source()), str(self.part))
        source = self._source()
        # Without its name, as only the content says how a file is compressed.
        return open(os.open(source, os.O_RDONLY), "rb") if isinstance(source, str) else source

    def check_unchanged(self) -> None:
        if self.format == "store" or is_url(self.path):
            return  # a version never changes, and an object is read under its ETag
        try:
            is_same = stamp_of(os.stat(self.path)) == self.stamp
        except FileNotFoundError:
            is_same = False
        if not is_same:
            raise FileError(f"{self.origin} changed during the build: build once it is complete")

    def unpacked(self) -> list[InputFile]:
        """The file, or its members or sheets, with their checksums."""
        if self.format == "store":
            return [replace(self, checksum=str(self.stamp))]
        with self.open() as stream:
            start, checksum = _checksum(stream)
        if self.origin.endswith("._COPYING_"):
            raise InputError(f"it is {TABLE_FORMATS['_temporary']}")
        is_hadoops = self.stamp and self.origin.endswith((".snappy", ".lz4", ".deflate"))
        if is_hadoops and not start.startswith((b"PAR1", b"ORC")):
            raise InputError(
                "it has one of Hadoop's own codecs, which can't be read: use gzip or zstd"
            )
        if self.format or not start.startswith((_ZIP, _OLD_WORKBOOK)):
            self.checksum = checksum
            return [self]
        sizes = {}
        if start.startswith(_ZIP):
            with zipfile.ZipFile(self._source()) as archive:
                sizes = {each.filename: each.file_size for each in archive.infolist()}
        for marker in {step for name in sizes for step in name.split("/")} & TABLE_FORMATS.keys():
            raise InputError(
                f"it has a folder {marker}, so its files can't just be read: unpack it"
            )
        if sizes and "[Content_Types].xml" not in sizes:
            names = (n for n in sorted(sizes) if not n.endswith("/") and is_data(*n.split("/")))
            inside = [each for n in names for each in self._part("zip", n, sizes[n]).unpacked()]
        else:
            book = _workbook(self._source())
            sheets = [
                name
                for name in book.sheet_names
                if name == self.part or book.load_sheet(name, n_rows=1).visible == "visible"
            ]
            inside = [self._part("workbook", name, self.size, checksum + name) for name in sheets]
        if wanted := [file for file in inside if self.part in (None, file.part)]:
            return wanted
        raise InputError(f"it holds {', '.join(repr(file.part) for file in inside) or 'no file'}")

    def _part(self, format: str, name: str, size: int, content: str = "") -> InputFile:
        checksum, origin = xxh3_128(content.encode()).hexdigest(), f"{self.origin}@{name}"
        return replace(self, origin=origin, size=size, format=format, part=name, checksum=checksum)

    def _source(self) -> Any:
        if not is_url(self.path):
            return self.path
        if self.stamp is None:
            return BROUGHT[self.path]
        return open_object(self.path, self.stamp)


def stamp_of(status: os.stat_result) -> object:
    return status.st_ino, status.st_size, status.st_mtime_ns


def is_data(*names: str) -> bool:
    """False for hidden files, and for the markers and checksums that Spark and Hadoop leave."""
    return not any(
        (name.startswith(("_", ".", "~$")) and "=" not in name)
        or name.endswith((".crc", "$folder$"))
        for name in names
    )


@contextmanager
def naming(file: InputFile) -> Iterator[None]:
    """Make any failure to read the file name it. If the file changed, that is the cause."""
    try:
        yield
    except KeyboardInterrupt, GeneratorExit:
        raise
    except BaseException as error:  # a panic in Polars is no Exception
        if is_out_of_room(error) or isinstance(error, StorageError | FileError):
            raise
        file.check_unchanged()
        fault = getattr(error, "strerror", None) or str(error).partition("\n\n")[0]
        if not isinstance(error, NightkvError | PermissionError):
            fault = f"it is cut, corrupt, or of a kind that can't be read ({fault})"
        raise FileError(f"{file.origin}: {fault}") from None


def _checksum(stream: IO[bytes]) -> tuple[bytes, str]:
    checksum = xxh3_128(start := stream.read(1 << 16))
    while data := stream.read(1 << 18):
        checksum.update(data)
    return start, checksum.hexdigest()


def _workbook(source: Any) -> Any:
    return fastexcel.read_excel(
        Path(source).read_bytes() if isinstance(source, str) else source.read()
    )


def _as_csv(workbook: Any, sheet: str) -> IO[bytes]:
    """As text, a sheet goes the way of any CSV file, titles and all."""
    cells = workbook.load_sheet(sheet, header_row=None, dtypes="string").to_polars()
    cells = pl.DataFrame(list(map(_as_shown, cells)))
    return io.BytesIO(cells.write_csv(include_header=False).encode() if cells.width else b"")


def _as_shown(cells: pl.Series) -> pl.Series:
    """A clock has no date, and a number has 15 digits: any more would be made up."""
    cells = cells.str.replace(r"^1899-12-3[01] (\d\d:)", "$1")
    long = cells.filter(cells.str.contains(r"^[1-9]\d{15,}$")).unique()
    shown = {text: f"{float(text):.14E}" for text in long}
    is_numeric = shown and all(f"{float(short):.0f}" == text for text, short in shown.items())
    return cells.replace(shown) if is_numeric else cells
