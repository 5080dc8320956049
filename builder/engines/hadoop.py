"""Input files that only Spark can reach, such as those on HDFS.

Spark's text reader streams a file of any size, and gives back every byte between two line feeds.
So it can carry any format to the executors, where the usual readers then see the file as it is.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple
from urllib.parse import unquote

import polars as pl
import pyarrow
from pyspark import RDD
from pyspark.sql import SparkSession, functions

from ..errors import InputError
from ..inputs.commits import void_files, write_of
from ..inputs.compression import COMPRESSED
from ..inputs.file import TABLE_FORMATS, is_data
from .routing import Stored

_SMALLEST_PARTITION, _MANY_FILES = 64 << 20, 100
_UNPACKED_BY_HADOOP = (".gz", ".gzip", ".bz2", ".zst", ".zstd", ".deflate")
_MARK = 3  # bytes: Hadoop leaves out UTF-8's byte-order mark
_SIGNS = (*TABLE_FORMATS, "metadata/*.metadata.json")


class Fetched(NamedTuple):
    path: str
    size: int
    partition: int


def read_files(session: SparkSession, source: str) -> RDD[Any]:
    """Each file's chunks, and then its `Fetched`. A file lies in one partition."""
    session = session.newSession()  # for settings of our own
    for name in ("ignoreCorruptFiles", "ignoreMissingFiles"):
        session.conf.set(f"spark.sql.files.{name}", False)
    reader = session.read.option("recursiveFileLookup", True)
    number = functions.xxhash64("_metadata.file_path")
    listing = reader.load(source, "binaryFile")
    listed = listing.select(number, "_metadata.file_path", "length").collect()
    files = {row[0]: (_as_url(row[1]), row[2]) for row in listed}
    paths = set(map(_as_url, listing.inputFiles()))  # these include the empty ones
    _check_no_table(session, {path.rpartition("/")[0] for path in paths})
    for path in (path for path in paths if path.endswith((".snappy", ".lz4"))):
        raise InputError(
            f"{path} has one of Hadoop's own codecs, in which a cut would not show: "
            "use gzip or zstd"
        )
    void = _uncommitted(session, paths)
    files = {number: file for number, file in files.items() if file[0] not in void}
    filled = {path for path, size in files.values() if size}
    empty = [path for path in paths - filled - void if _is_wanted(path)]
    if cut := next(filter(COMPRESSED.search, empty), None):
        raise InputError(f"{cut} is cut: it is an archive of 0 bytes")
    largest = max([_SMALLEST_PARTITION, *(size + 1 for _, size in files.values())])
    # With these Spark never splits a file, and packs small ones together only if there are many.
    cost = largest if len(files) <= _MANY_FILES else 1 << 20
    settings = {"maxPartitionBytes": largest, "openCostInBytes": cost, "minPartitionNum": 1}
    for name, value in settings.items():
        session.conf.set(f"spark.sql.files.{name}", value)
    lines = reader.text(source, lineSep="\n").select(
        number.alias("file"), functions.col("value").cast("binary")
    )
    chunks = lines.mapInArrow(_joined, "file long, data binary").rdd
    wanted = {number: file for number, file in files.items() if _is_wanted(file[0])}
    return chunks.mapPartitionsWithIndex(
        partial(_stored, session.sparkContext.broadcast(wanted), empty)
    )


def _is_wanted(path: str) -> bool:
    return is_data(path.rpartition("/")[2])


def _as_url(path: str) -> str:
    return re.sub(r"^([^:]+):/(?!/)", r"\1:///", unquote(path))


def _uncommitted(session: SparkSession, paths: set[str]) -> set[str]:
    """Spark's listing hides the markers that tell."""
    java: Any = session.sparkContext._jvm
    void = set()
    for folder in {path.rpartition("/")[0] for path in paths if write_of(path)}:
        path = java.org.apache.hadoop.fs.Path(folder)
        system = path.getFileSystem(session.sparkContext._jsc.hadoopConfiguration())
        found = {status.getPath().getName(): status.getPath() for status in system.listStatus(path)}
        names = void_files(folder, found, partial(_content, system, found))
        void |= {f"{folder}/{name}" for name in names}
    return void


def _content(system: Any, paths: dict[str, Any], name: str) -> bytes:
    with closing(system.open(paths[name])) as stream:
        return bytes(stream.readAllBytes())


def _check_no_table(session: SparkSession, folders: set[str]) -> None:
    """Spark's listing hides the logs without which a table's files give wrong rows."""
    java: Any = session.sparkContext._jvm
    near = {*folders, *(re.sub(r"(/[^/]*=[^/]*)*$", "", folder) for folder in folders)}
    above = {
        folder[: slash.start()]
        for folder in folders
        for slash in re.finditer(r"(?<![:/])/", folder)
    }
    for folder in sorted(near | above):
        # Another job's unfinished output further up is none of this input's business.
        signs = ",".join(sign for sign in _SIGNS if folder in near or sign != "_temporary")
        path = java.org.apache.hadoop.fs.Path(
            re.sub(r"[\[\]{}*?]", r"\\\g<0>", folder), f"{{{signs}}}"
        )
        if not path.getParent().getParent():  # a root, in which `viewfs:` has only its mounts
            continue
        system = path.getFileSystem(session.sparkContext._jsc.hadoopConfiguration())
        for found in system.globStatus(path) or ():
            raise InputError(
                f"{folder} has {found.getPath().getName()}, so it is unfinished, or a table whose "
                "files can't just be read: export it as plain Parquet, or use publish_frame"
            )


def _joined(batches: Iterable[Any]) -> Iterator[Any]:
    for batch in batches:
        for (file,), lines in pl.DataFrame(batch).group_by("file", maintain_order=True):
            yield pyarrow.record_batch(
                {"file": [file], "data": [b"\n".join([*lines["value"].to_list(), b""])]}
            )


def _stored(files: Any, empty: list[str], partition: int, chunks: Iterable[Any]) -> Iterator[Any]:
    if partition == 0:
        for path in empty:
            yield from (Stored(path, 0, 0, None, b""), Fetched(path, 0, partition))
    for number, own in groupby(chunks, lambda chunk: chunk.file):
        if number not in files.value:
            continue
        (path, listed), at, held = files.value[number], 0, b""
        for chunk in own:
            if held:
                yield Stored(path, 0, at, None, held)
            at, held = at + len(held), bytes(chunk.data)
        missing = listed - at - len(held)
        if not path.endswith(_UNPACKED_BY_HADOOP):
            if missing not in (0, -1, _MARK, _MARK - 1):
                raise InputError(f"{path} changed during the build: build once it is complete")
            held = held[:-1] if missing in (-1, _MARK - 1) else held  # it had no last line feed
        yield Stored(path, 0, at, None, held)
        yield Fetched(path, at + len(held), partition)
