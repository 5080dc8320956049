"""A prefix in a bucket. Endpoint and credentials come from each service's usual variables."""

import os
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from typing import BinaryIO

from ..errors import RefusedError, StorageError
from .base import Mapped, Storage, map_file
from .services import Changed, request, split

_PART = 16 << 20
_MOST_PARTS = 10_000  # S3's limit for one upload
_EXTENT = 1 << 20  # what a lookup in a remote table fetches at once
_PROBE = ".conditional-create"
_trusted: set[str] = set()


class Bucket(Storage):
    def stream(self, name: str) -> Iterator[bytes]:
        with request(self.locate(name)) as (client, key):
            yield from map(bytes, client.get(key).stream(min_chunk_size=1 << 18))

    def map(self, name: str) -> Mapped:
        return _Remote(self.locate(name), self._sparse_file)

    @cached_property
    def _sparse_file(self) -> _SparseFile:
        return _SparseFile()

    def exists(self, name: str) -> bool:
        """By a GET whose body is left unread, as a HEAD's 404 would not say who sent it."""
        try:
            with request(self.locate(name)) as (client, key):
                client.get(key)
        except FileNotFoundError:
            return False
        return True

    def names(self) -> list[str]:
        with request(self.location) as (client, key):
            listing = client.list_with_delimiter(key or None)  # follows every page
        paths = [*listing["common_prefixes"], *(entry["path"] for entry in listing["objects"])]
        return [path.rpartition("/")[2] for path in paths if path != key]  # not its own marker

    def create(self, name: str, data: bytes) -> bool:
        self._refuse_unconditional_service()
        return self._create(name, data)

    def staging(self) -> AbstractContextManager[BinaryIO]:
        return tempfile.TemporaryFile()

    def keep(self, staged: BinaryIO, name: str) -> None:
        part = max(_PART, -(-staged.tell() // _MOST_PARTS))
        staged.seek(0)
        with request(self.locate(name), is_upload=True) as (client, key):
            client.put(key, staged, chunk_size=part, max_concurrency=3)

    def delete(self, name: str) -> None:
        try:
            with suppress(FileNotFoundError), request(self.locate(name)) as (client, key):
                client.delete(key)
        except StorageError:
            if self.exists(name):  # on Azure, obstore does not pass on why a delete failed
                raise

    def _create(self, name: str, data: bytes) -> bool:
        for pause in (0.1, 0.2, 0.4, 0.8, 1.6):
            with (
                suppress(Changed),
                request(self.locate(name), is_upload=len(data) > _EXTENT) as (client, key),
            ):
                return bool(client.put(key, data, mode="create"))
            # S3 also says no, with 409, while a rival's write is under way, and that may yet fail.
            if self.exists(name):
                return False
            time.sleep(pause)
        raise StorageError(f"{self.locate(name)} can't be created, and does not exist")

    def _refuse_unconditional_service(self) -> None:
        bucket = split(self.location)[0]
        if bucket not in _trusted:
            if self._create(_PROBE, b"") and self._create(_PROBE, b""):
                raise RefusedError(
                    f"the service of {bucket} ignores If-None-Match or its like, so two commands "
                    "could overwrite each other's releases: use one with conditional writes"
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
        with request(url) as (client, key):
            size = client.get(key).meta["size"]
        self._url, self._file, self._start, self._fetched = url, file, file.grow(size), set[int]()
        super().__init__(map_file(file.descriptor, size, self._start) if size else b"", size)

    def need(self, start: int, end: int) -> None:
        with self._file.lock:
            for extent in set(range(start // _EXTENT, -(-end // _EXTENT))) - self._fetched:
                at = extent * _EXTENT
                with request(self._url) as (client, key):
                    data = client.get_range(key, start=at, end=min(at + _EXTENT, self.size))
                os.pwrite(self._file.descriptor, data, self._start + at)
                self._fetched.add(extent)
