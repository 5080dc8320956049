"""A prefix in an S3 bucket. Endpoint and credentials come from the usual AWS_* variables."""

import glob
import io
import os
import re
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import cache, cached_property
from typing import Any, BinaryIO

from ..errors import NightkvError, RefusedError, StorageError
from .base import Mapped, Storage
from .mapping import map_file

try:
    from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
    from obstore.store import S3Store
except ImportError:
    raise NightkvError(
        "s3:// needs obstore: install nightkv with its extra `s3`, as in `pip install '.[s3]'`"
    ) from None

_PART = 16 << 20
_MOST_PARTS = 10_000  # S3's limit for one upload
_EXTENT = 1 << 20  # what a lookup in a remote table fetches at once
_PROBE = ".conditional-create"
_trusted: set[str] = set()


class Bucket(Storage):
    def stream(self, name: str) -> Iterator[bytes]:
        with _request(self.locate(name)) as (client, key):
            yield from map(bytes, client.get(key).stream(min_chunk_size=1 << 18))

    def map(self, name: str) -> Mapped:
        return _Remote(self.locate(name), self._sparse_file)

    @cached_property
    def _sparse_file(self) -> "_SparseFile":
        return _SparseFile()

    def exists(self, name: str) -> bool:
        try:
            with _request(self.locate(name)) as (client, key):
                return bool(client.head(key))
        except FileNotFoundError:
            return False

    def names(self) -> list[str]:
        with _request(self.location) as (client, key):
            listing = client.list_with_delimiter(key or None)  # follows every page
        paths = [*listing["common_prefixes"], *(entry["path"] for entry in listing["objects"])]
        return [path.rpartition("/")[2] for path in paths]

    def create(self, name: str, data: bytes) -> bool:
        self._refuse_unconditional_service()
        return self._create(name, data)

    def staging(self) -> AbstractContextManager[BinaryIO]:
        return tempfile.TemporaryFile()

    def keep(self, staged: BinaryIO, name: str) -> None:
        part = max(_PART, -(-staged.tell() // _MOST_PARTS))
        staged.seek(0)
        with _request(self.locate(name)) as (client, key):
            client.put(key, staged, chunk_size=part, max_concurrency=3)

    def delete(self, name: str) -> None:
        with _request(self.locate(name)) as (client, key):
            client.delete(key)

    def _create(self, name: str, data: bytes) -> bool:
        for pause in (0.1, 0.2, 0.4, 0.8, 1.6):
            with _request(self.locate(name)) as (client, key):
                try:
                    return bool(client.put(key, data, mode="create"))
                except (AlreadyExistsError, PreconditionError):
                    pass
            # S3 also says no, with 409, while a rival's write is under way, and that may yet fail.
            if self.exists(name):
                return False
            time.sleep(pause)
        raise StorageError(f"{self.locate(name)} can't be created, and does not exist")

    def _refuse_unconditional_service(self) -> None:
        bucket = _split(self.location)[0]
        if bucket not in _trusted:
            if self._create(_PROBE, b"") and self._create(_PROBE, b""):
                raise RefusedError(
                    f"the service of s3://{bucket} ignores If-None-Match, so two commands could "
                    "overwrite each other's releases: use one that supports conditional writes"
                )
            _trusted.add(bucket)


class _SparseFile:
    """Room for all the objects that are mapped from one folder, under one descriptor."""

    def __init__(self) -> None:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        self.descriptor, self.lock = file.fileno(), threading.Lock()

    def grow(self, size: int) -> int:
        """Where the new room starts."""
        with self.lock:
            start = os.fstat(self.descriptor).st_size
            os.ftruncate(self.descriptor, start + -(-size // _EXTENT) * _EXTENT)
            return start


class _Remote(Mapped):
    """An object in a sparse local file, filled in as it is needed."""

    def __init__(self, url: str, file: _SparseFile) -> None:
        with _request(url) as (client, key):
            size = client.head(key)["size"]
        self._url, self._file, self._start, self._fetched = url, file, file.grow(size), set[int]()
        super().__init__(map_file(file.descriptor, size, self._start) if size else b"", size)

    def need(self, start: int, end: int) -> None:
        with self._file.lock:
            for extent in set(range(start // _EXTENT, -(-end // _EXTENT))) - self._fetched:
                at = extent * _EXTENT
                with _request(self._url) as (client, key):
                    data = client.get_range(key, start=at, end=min(at + _EXTENT, self.size))
                os.pwrite(self._file.descriptor, data, self._start + at)
                self._fetched.add(extent)


class _Object(io.RawIOBase):
    """Reads an object in ranges, and fails if it is replaced meanwhile."""

    def __init__(self, url: str, size: int, etag: str) -> None:
        self._url, self._size, self._etag, self._at = url, size, etag, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        end = min(self._at + len(buffer), self._size)
        if end <= self._at:
            return 0
        with _request(self._url) as (client, key):
            try:
                reply = client.get(key, options={"range": (self._at, end), "if_match": self._etag})
            except PreconditionError:
                raise NightkvError(f"{self._url} changed during the build") from None
            data = memoryview(reply.bytes())
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


def open_object(url: str, stamp: Any) -> BinaryIO:
    """`stamp` is the object's size and ETag."""
    return io.BufferedReader(_Object(url, *stamp), min(4 << 20, stamp[0] + 1))


def find_objects(url: str) -> list[tuple[str, str, int, str]]:
    """For an object, a folder or a glob: each match's URL, path below the folder, size and ETag."""
    bucket, pattern = _split(url.rstrip("/"))
    fixed = re.sub(r"/?[^/]*[*?\[].*", "", pattern)
    wanted = pattern.removeprefix(fixed).strip("/").split("/") if glob.has_magic(pattern) else []
    with _request(f"s3://{bucket}/{fixed}") as (client, key):
        entries = list(client.list(key or None).collect())
        if not entries and key and not wanted and Bucket(f"s3://{bucket}").exists(key):
            entries = [client.head(key)]
    found = [
        (f"s3://{bucket}/{entry['path']}", below, entry["size"], str(entry["e_tag"]))
        for entry in entries
        if _matches((below := entry["path"].removeprefix(fixed).lstrip("/")).split("/"), wanted)
    ]
    return sorted(found, key=lambda match: match[1].split("/"))


def _matches(names: list[str], patterns: list[str]) -> bool:
    """As in a shell, except that a matching folder brings all that is in it."""
    if not patterns or not names:
        return not patterns
    if patterns[0] == "**":
        return _matches(names, patterns[1:]) or _matches(names[1:], patterns)
    return fnmatchcase(names[0], patterns[0]) and _matches(names[1:], patterns[1:])


def _split(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


@contextmanager
def _request(url: str) -> Iterator[tuple[S3Store, str]]:
    bucket, key = _split(url)
    endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")
    try:
        yield _client(bucket, endpoint, os.getpid()), key
    except BaseError as error:
        raise StorageError(f"{url}: {str(error).partition(chr(10) * 2)[0]}") from None


@cache
def _client(bucket: str, endpoint: str, pid: int) -> S3Store:
    """One for each process, as connections must not cross a fork."""
    return S3Store(
        bucket,
        # The default limit of 30 s for a whole request would cut off a large or throttled table.
        client_options={
            "allow_http": endpoint.startswith("http://"),
            "timeout": "6h",
            "read_timeout": "30s",
        },
        retry_config={"max_retries": 5, "retry_timeout": timedelta(seconds=60)},
    )
