"""Finds the files that an INPUT stands for."""

import glob
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, BinaryIO
from urllib.parse import unquote, urlsplit

from ...store import Store
from ...store.folders import foreign_entries
from ...store.storage import is_url
from ...store.store import is_store
from ..errors import InputError


@dataclass(frozen=True)
class InputFile:
    origin: str  # as the manifest and messages name it
    path: str  # where to read it: a pipe or a download lies in scratch
    size: int
    stamp: object  # changes if the file does
    format: str | None = None  # for the kinds that are folders
    part: str | None = None  # a store's version, or an LMDB's named database

    @property
    def partition_values(self) -> dict[str, str]:
        """The columns that folders such as `date=2026-01-01` stand for."""
        above = takewhile(lambda folder: "=" in folder[1:], reversed(self.origin.split("/")[:-1]))
        pairs = (folder.partition("=") for folder in reversed(list(above)))
        return {unquote(name): unquote(value) for name, _, value in pairs}

    def open(self) -> BinaryIO:
        if is_url(self.path):
            from ...store.storage.bucket import open_object

            return open_object(self.path, self.size, str(self.stamp))
        return open(self.path, "rb")

    def check_unchanged(self) -> None:
        if self.format == "store" or is_url(self.path):
            return  # a version never changes, and an object is read under its ETag
        if not os.path.exists(self.path) or _stamp(os.stat(self.path)) != self.stamp:
            raise InputError(f"{self.origin} changed during the build: build once it is complete")


def find_files(source: str, new_file: Callable[[], str]) -> list[InputFile]:
    """The files of a path, folder, glob, URL or `-`, in order of name."""
    if source == "-":
        return [_spooled("-", sys.stdin.buffer, new_file())]
    if source.startswith(("http://", "https://")):
        return [_downloaded(source, new_file())]
    files = _in_bucket(source) if is_url(source) else list(_on_disk(source, new_file))
    if not files:
        raise InputError(f"there is no input file at {source}")
    return files


def _on_disk(source: str, new_file: Callable[[], str]) -> Iterator[InputFile]:
    folder, _, part = source.rpartition("@")
    if not os.path.exists(source) and (database := _database(os.path.abspath(folder), part)):
        yield database
        return
    # A name that exists is never a pattern, whatever characters it has.
    if os.path.exists(source):
        yield from _walk(os.path.abspath(source), new_file)
        return
    fixed = len(list(takewhile(lambda name: not glob.has_magic(name), source.split("/"))))
    for path in sorted(glob.glob(source, recursive=True)):
        if all(_is_data(path, name) for name in path.split("/")[fixed:]):
            yield from _walk(os.path.abspath(path), new_file)


def _walk(path: str, new_file: Callable[[], str]) -> Iterator[InputFile]:
    status = os.stat(path)
    if database := _database(path, None):
        yield database
    elif stat.S_ISDIR(status.st_mode):
        for name in sorted(os.listdir(path)):
            # A store is input only if it is named, as it may be the one that is being built.
            if not _is_data(inside := os.path.join(path, name), name):
                continue
            if not is_store(inside):
                yield from _walk(inside, new_file)
            elif strays := foreign_entries(Store(inside)):
                raise InputError(
                    f"{inside} is a store, so {strays[0]} would be passed over: move that out, "
                    "or delete the store's `releases`, `versions` and `retired`"
                )
    elif stat.S_ISREG(status.st_mode):
        _check_complete(os.path.join(os.path.dirname(path), "_temporary"), os.path.isdir)
        yield InputFile(path, path, status.st_size, _stamp(status))
    else:
        with open(path, "rb") as pipe:
            yield _spooled(path, pipe, new_file())


def _database(folder: str, part: str | None) -> InputFile | None:
    if os.path.isfile(data := os.path.join(folder, "data.mdb")):
        status = os.stat(data)
        origin = f"{folder}@{part}" if part else folder
        return InputFile(origin, data, status.st_size, _stamp(status), "lmdb", part)
    if is_store(folder):
        return _version(folder, part)
    return None


def _version(location: str, version: str | None) -> InputFile:
    store = Store(location)
    manifest = store.manifest(store.name_of(version) if version else store.live())
    origin = f"{location}@{manifest.version}"
    return InputFile(
        origin, location, manifest.size, manifest.fingerprint, "store", manifest.version
    )


def _in_bucket(source: str) -> list[InputFile]:
    if not source.startswith("s3://"):
        raise InputError(f"{source}: an input's URL starts with s3://, https:// or http://")
    from ...store.storage.bucket import find_objects

    location, _, version = source.rstrip("/").partition("@")
    if not glob.has_magic(source) and is_store(location):
        return [_version(location, version or None)]
    return [
        InputFile(url, url, size, etag)
        for url, below, size, etag in find_objects(source)
        if all(_is_data(url, name) for name in below.split("/"))
    ]


def _is_data(path: str, name: str) -> bool:
    """False for the marker and checksum files that Spark and Hadoop leave."""
    if name == "_temporary":
        _check_complete(path, bool)
    return "=" in name or not (name.startswith(("_", ".")) or name.endswith((".crc", "$folder$")))


def _check_complete(marker: str, present: Callable[[str], bool]) -> None:
    if present(marker):
        raise InputError(f"{marker} shows that its folder is still being written: build afterwards")


def _downloaded(url: str, path: str) -> InputFile:
    import urllib3

    parts = urlsplit(url)
    # Passwords and signatures stay out of the manifest.
    origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    login = f"{unquote(parts.username)}:{unquote(parts.password or '')}" if parts.username else None
    try:
        headers = urllib3.make_headers(basic_auth=login)
        with urllib3.request(
            "GET", url, headers=headers, preload_content=False, timeout=60
        ) as reply:
            if reply.status != 200:
                raise InputError(f"{origin} answered {reply.status} {reply.reason}")
            return _spooled(origin, reply, path)
    except urllib3.exceptions.HTTPError as error:
        cause = type(getattr(error, "reason", error)).__name__
        raise InputError(f"{origin} could not be downloaded: {cause}") from None


def _spooled(origin: str, stream: Any, path: str) -> InputFile:
    with open(path, "wb") as file:
        shutil.copyfileobj(stream, file)
    status = os.stat(path)
    return InputFile(origin, path, status.st_size, _stamp(status))


def _stamp(status: os.stat_result) -> object:
    return status.st_ino, status.st_size, status.st_mtime_ns
