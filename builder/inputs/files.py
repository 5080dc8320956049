"""Finds the files that an INPUT stands for."""

import glob
import os
import re
import shutil
import stat
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile
from typing import Any

from ...store import Store
from ...store.retention.foreign_files import foreign_entries
from ...store.storage import bucket_url, is_url, open_storage
from ...store.storage.numbered import file_name
from ...store.store import is_store
from ..errors import InputError
from .commits import void_files, write_of
from .compression import uncompressed_name
from .delta import delta_files
from .file import DELTA_LOG, TABLE_FORMATS, InputFile, is_data, stamp_of
lazy from ...store.storage.objects import find_objects, is_pattern
lazy from .download import download, origin_of

type NewFile = Callable[[], str]
type Elsewhere = Callable[[str], list[InputFile]]  # finds files that only an engine can reach
_HAS_SCHEME = re.compile(r"[a-z][a-z0-9+.-]+:/").match
_FIRST_RECORD = f"releases/{file_name(1)}"
# A folder with one of these has files that are deleted or unfinished, as only its log tells.
_ICEBERG = re.compile(r"(?:^|/)metadata/[^/]*\.metadata\.json(?:\.gz)?$")
_PART_OF = re.compile(r"(?i)(.*?\.(?:zip|xlsx?))@(.+)")


class FoundPath(str):
    """That of a file which an earlier build found in a folder, with that folder's depth."""

    depth: int


def find_files(source: str, new_file: NewFile, elsewhere: Elsewhere) -> list[InputFile]:
    """The files of a path, folder, glob, URL or `-`, in order of name."""
    if not os.path.exists(source) and (within := _PART_OF.fullmatch(source)):
        return [
            replace(file, part=within[2]) for file in find_files(within[1], new_file, elsewhere)
        ]
    if source == "-":
        return [_spooled("-", sys.stdin.buffer, new_file())]
    if source.startswith(("http://", "https://")):
        return [_downloaded(source, new_file())]
    if is_url(source) and (url := bucket_url(source)):
        files = _committed(list(_in_bucket(url, new_file)))
    elif _HAS_SCHEME(source) and not os.path.exists(source):
        files = elsewhere(source)
    else:
        files = _committed(list(_on_disk(source, new_file)))
    if not files:
        raise InputError(f"there is no input file at {source}")
    depth = source.depth if isinstance(source, FoundPath) else _depth_of(source)
    for file in files:
        file.depth = depth
    return files


def check_no_twins(files: list[InputFile]) -> None:
    """A file that was unpacked beside its archive would count twice."""
    known: dict[object, InputFile] = {}
    for file in files:
        for key in (uncompressed_name(file.origin), (file.name, file.checksum)):
            twin = known.setdefault(key, file)
            is_packed = isinstance(key, str) or (twin.format == "zip") != (file.format == "zip")
            if twin.origin != file.origin and is_packed:
                raise InputError(
                    f"{twin.origin} and {file.origin} look like one file, packed and unpacked, "
                    "whose rows would count twice: remove or rename one"
                )


def _depth_of(source: str) -> int:
    """How many steps of a path lead to the folder that was named, or in which a pattern starts."""
    path = source.rstrip("/") if is_url(source) else os.path.abspath(source)
    steps = path.split("/")
    return len(steps if os.path.exists(path) else _fixed(steps))


def _fixed(steps: list[str]) -> list[str]:
    return list(takewhile(lambda name: not glob.has_magic(name), steps))


def _committed(files: list[InputFile]) -> list[InputFile]:
    written = (file for file in files if write_of(file.name) and not file.table)
    void = set()
    for folder in {file.path.rpartition("/")[0] for file in written}:
        storage = open_storage(folder)
        void |= set(map(storage.locate, void_files(folder, storage.names(), storage.read)))
    return [file for file in files if file.path not in void]


def _on_disk(source: str, new_file: NewFile) -> Iterator[InputFile]:
    folder, _, part = source.rpartition("@")
    if os.path.exists(source):  # so it is no pattern, whatever characters it has
        paths = [source]
    elif os.path.isdir(folder) and (whole := _as_a_whole(os.path.abspath(folder), part, new_file)):
        yield from whole
        return
    else:
        fixed = len(_fixed(source.split("/")))
        matches = sorted(glob.glob(source, recursive=True))
        paths = [path for path in matches if is_data(*path.split("/")[fixed:])]
    check_above = lru_cache(None)(_check_above)
    for path in map(os.path.abspath, paths):
        if not os.path.isdir(os.path.join(path, DELTA_LOG)):
            check_above(os.path.dirname(path), os.path.isdir(path))
        yield from _walk(path, new_file, is_named=True)


def _walk(path: str, new_file: NewFile, *, is_named: bool = False) -> Iterator[InputFile]:
    status = os.stat(path)
    if stat.S_ISREG(status.st_mode):
        yield InputFile(path, path, status.st_size, stamp_of(status))
    elif not stat.S_ISDIR(status.st_mode):
        with open(path, "rb") as pipe:
            yield _spooled(path, pipe, new_file())
    elif not is_named and is_store(path):  # it may be the one that is being built
        if strays := foreign_entries(Store(path)):
            raise InputError(
                f"{path} is a store, so {strays[0]} would be passed over: move that out, "
                "or delete the store's `releases`, `versions` and `retired`"
            )
    elif (whole := _as_a_whole(path, None, new_file)) is not None:
        yield from whole
    else:
        names = sorted(os.listdir(path))
        _check_plain(path, names)
        for name in filter(is_data, names):
            yield from _walk(f"{path}/{name}", new_file)


def _as_a_whole(folder: str, part: str | None, new_file: NewFile) -> list[InputFile] | None:
    """For the kinds of input that are folders."""
    data = os.path.join(folder, "data.mdb")
    if os.path.isfile(data):
        status, origin = os.stat(data), f"{folder}@{part}" if part else folder
        return [InputFile(origin, data, status.st_size, stamp_of(status), "lmdb", part)]
    if os.path.isdir(os.path.join(folder, DELTA_LOG)):
        return delta_files(folder, part, new_file, lambda path: next(_walk(path, new_file)))
    return [_version(folder, part)] if is_store(folder) else None


def _check_above(folder: str, is_for_folder: bool) -> None:
    """A pattern or a single file must not be a way round a table's log."""
    while folder != "/":
        present = {name for name in TABLE_FORMATS if os.path.isdir(os.path.join(folder, name))}
        _check_plain(folder, present - {"_temporary"} if is_for_folder else present)
        folder, name = os.path.split(folder)
        is_for_folder |= "=" not in name  # further up, it is another job that is unfinished


def _check_plain(folder: str, names: Collection[str]) -> None:
    for marker in TABLE_FORMATS.keys() & names:
        raise InputError(f"{folder} has {marker}, so it is {TABLE_FORMATS[marker]}")
    if not is_url(folder) and any(glob.iglob(f"{glob.escape(folder)}/metadata/*.metadata.json*")):
        raise _iceberg(folder)


def _iceberg(folder: str) -> InputError:
    return InputError(f"{folder} is an Iceberg table, which can't be read: export it as Parquet")


def _version(location: str, version: str | None) -> InputFile:
    store = Store(location)
    manifest = store.manifest(store.name_of(version) if version else store.live())
    origin = f"{location}@{manifest.version}"
    return InputFile(
        origin, location, manifest.size, manifest.fingerprint, "store", manifest.version
    )


def _in_bucket(source: str, new_file: NewFile) -> Iterator[InputFile]:
    source = source.rstrip("/")
    location, _, version = source.partition("@")
    is_whole = not is_pattern(source)
    if is_whole and is_store(location):
        yield _version(location, version or None)
        return
    is_delta = is_whole and bool((open_storage(location) / DELTA_LOG).names())
    found = find_objects(location if is_delta else source)
    objects = {url: InputFile(url, url, stamp.size, stamp) for url, _, stamp in found}
    if is_delta:
        yield from delta_files(location, version or None, new_file, objects.__getitem__)
        return
    above = re.sub(r"(/[^/]*=[^/]*)*(/[^/]*[*?\[].*)?$", "", source, count=1)
    if above != source:
        _check_plain(above, set(open_storage(above).names()) - {"_temporary"})
    # As on a disk, a store among the inputs may be the one that is being built.
    stores = tuple(
        url.removesuffix(_FIRST_RECORD) for url in objects if url.endswith(f"/{_FIRST_RECORD}")
    )
    for url, below, _ in found:
        if _ICEBERG.search(below):
            raise _iceberg(url.rpartition("/metadata/")[0])
        _check_plain(url.removesuffix(below).rstrip("/"), below.split("/"))
        if is_data(*below.split("/")) and not url.startswith(stores):
            yield objects[url]


def _downloaded(url: str, path: str) -> InputFile:
    download(url, path)
    return _saved(origin_of(url), path)


def _spooled(origin: str, stream: Any, path: str) -> InputFile:
    with open(path, "wb") as file:
        shutil.copyfileobj(stream, file)
    return _saved(origin, path)


def _saved(origin: str, path: str) -> InputFile:
    status = os.stat(path)
    return InputFile(origin, path, status.st_size, stamp_of(status))
