"""One input file, and what is inside a zip archive or a workbook."""

import io
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile
from typing import IO, Any
from urllib.parse import unquote

from xxhash import xxh3_128

from ...store.errors import NightkvError, StorageError, is_out_of_room
from ...store.storage import is_url
from ..errors import InputError
from .commits import void_files, write_of
from .not_rows import telling_start
lazy from ...store.storage.objects import open_object
lazy from . import workbooks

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
    depth: int = 0  # of the folder in which the search for it began
    start: str = ""  # of its content, if only that can tell whether it is a side file

    @property
    def name(self) -> str:
        return ((self.format == "zip" and self.part) or self.origin).rpartition("/")[2]

    @property
    def constants(self) -> dict[str, Any]:
        """The columns that folders such as `date=2026-01-01` stand for."""
        if self.partition is not None or "=" not in self.origin:
            return self.partition or {}
        folders = self.origin.split("/")[:-1]
        above = list(takewhile(_is_partition, reversed(folders[: self.depth])))
        partitions = [*reversed(above), *filter(_is_partition, folders[self.depth :])]
        pairs = (folder.partition("=") for folder in partitions)
        return {
            unquote(n): None if value == _HIVE_NULL else unquote(value) for n, _, value in pairs
        }

    @property
    def telling_depth(self) -> int | None:
        """Its `depth`, if its path alone would give it other `constants`."""
        alone = replace(self, depth=self.origin.count("/") + 1)
        return None if self.constants == alone.constants else self.depth

    def open(self) -> IO[bytes]:
        if self.format == "zip":
            return zipfile.ZipFile(_source(self.path, self.stamp)).open(str(self.part))
        if self.format == "workbook":
            return io.BytesIO(_sheet(self.path, self.stamp, str(self.part), self.checksum))
        return _opened(self.path, self.stamp)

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
        is_document = self.name.lower().endswith((".doc", ".docx"))
        if self.format or is_document or not start.startswith((_ZIP, _OLD_WORKBOOK)):
            self.checksum, self.start = checksum, telling_start(self.name, start)
            return [self]
        sizes = {}
        if start.startswith(_ZIP):
            with zipfile.ZipFile(_source(self.path, self.stamp)) as archive:
                sizes = _members(archive)
        for marker in {step for name in sizes for step in name.split("/")} & TABLE_FORMATS.keys():
            raise InputError(
                f"it has a folder {marker}, so its files can't just be read: unpack it"
            )
        if sizes and "[Content_Types].xml" not in sizes:
            names = (n for n in sorted(sizes) if not n.endswith("/") and is_data(*n.split("/")))
            inside = [each for n in names for each in self._part("zip", n, sizes[n]).unpacked()]
        else:
            with self.open() as stream:
                sheets = workbooks.sheets_in(stream, self.part)
            inside = [self._part("workbook", name, self.size, checksum + name) for name in sheets]
        if wanted := [file for file in inside if self.part in (None, file.part)]:
            return wanted
        raise InputError(f"it holds {', '.join(repr(file.part) for file in inside) or 'no file'}")

    def _part(self, format: str, name: str, size: int, content: str = "") -> InputFile:
        checksum, origin = xxh3_128(content.encode()).hexdigest(), f"{self.origin}@{name}"
        return replace(self, origin=origin, size=size, format=format, part=name, checksum=checksum)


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
    start = stream.read(1 << 16)
    checksum = xxh3_128(start)
    while data := stream.read(1 << 18):
        checksum.update(data)
    return start, checksum.hexdigest()


def _is_partition(folder: str) -> bool:
    return "=" in folder[1:]


def _source(path: str, stamp: Any) -> Any:
    """A local path, or a stream."""
    if not is_url(path):
        return path
    return BROUGHT[path] if stamp is None else open_object(path, stamp)


def _opened(path: str, stamp: Any) -> IO[bytes]:
    source = _source(path, stamp)
    return open(source, "rb") if isinstance(source, str) else source


def _members(archive: zipfile.ZipFile) -> dict[str, int]:
    """Their sizes, by name."""
    sizes = {each.filename: each.file_size for each in archive.infolist()}
    for folder in {name[: name.rfind("/") + 1] for name in sizes if write_of(name)}:
        names = [name.removeprefix(folder) for name in sizes if name.startswith(folder)]
        for name in void_files(folder, names, lambda name: archive.read(folder + name)):  # noqa: B023
            sizes.pop(folder + name, None)
    return sizes


@lru_cache(1)  # a survey opens its file several times
def _sheet(path: str, stamp: Any, name: str, checksum: str) -> bytes:
    """Without a stamp, only `checksum` tells the cache that the file has changed."""
    with _opened(path, stamp) as stream:
        return workbooks.as_csv(stream, name)
