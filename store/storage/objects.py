"""A bucket's objects as a build's input: finding them, and reading them in ranges."""

import glob
import io
import os
import re
from fnmatch import fnmatchcase
from typing import BinaryIO, NamedTuple

from xxhash import xxh3_64_intdigest

from ..errors import StorageError
from .bucket import Bucket
from .services import request, split

_BLOCK, _TRIES = 2 << 20, 3


class Stamp(NamedTuple):
    size: int
    etag: str
    blocks: dict[int, int]  # the checksums of those that have been read


class Found(NamedTuple):
    url: str
    below: str  # its path below the folder, or below the part of a glob that is fixed
    stamp: Stamp


class _Object(io.RawIOBase):
    """Fails if the object is replaced, or if a block does not come as it did the first time.

    A build reads all input twice, first for its checksum. So no reply that was garbled goes unseen.
    """

    def __init__(self, url: str, stamp: Stamp) -> None:
        self._url, self._stamp, self._at = url, stamp, 0
        self._held: dict[int, memoryview] = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._stamp.size)[whence]
        return self._at

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if self._at >= self._stamp.size:
            return 0
        number, within = divmod(self._at, _BLOCK)
        if number not in self._held:  # a few, as Parquet reads its columns by turns
            self._held = dict(list(self._held.items())[-7:]) | {number: self._block(number)}
        data = self._held[number][within : within + len(buffer)]
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def _block(self, number: int) -> memoryview:
        (size, etag, blocks), start = self._stamp, number * _BLOCK
        end = min(start + _BLOCK, size)
        for _ in range(_TRIES):
            with request(self._url) as (client, key):
                reply = client.get(key, options={"range": (start, end), "if_match": etag})
                is_whole, data = reply.meta["size"] == size, memoryview(reply.bytes())
            checksum = xxh3_64_intdigest(data)
            if (
                is_whole
                and len(data) == end - start
                and blocks.setdefault(number, checksum) == checksum
            ):
                return data
        raise StorageError(f"{self._url} reads differently each time: the network garbles it")


def open_object(url: str, stamp: Stamp) -> BinaryIO:
    return io.BufferedReader(_Object(url, stamp), min(1 << 18, stamp.size + 1))


def is_pattern(url: str) -> bool:
    """What exists is no pattern, whatever characters it has."""
    bucket, key = split(url.rstrip("/"))
    return glob.has_magic(key) and not (
        Bucket(bucket).exists(key) or (Bucket(bucket) / key).names()
    )


def find_objects(url: str) -> list[Found]:
    """Those of an object, a folder or a glob, in order of name."""
    bucket, pattern = split(url.rstrip("/"))
    fixed = re.sub(r"/?[^/]*[*?\[].*", "", pattern) if is_pattern(url) else pattern
    wanted = pattern.removeprefix(fixed).strip("/").split("/") if fixed != pattern else []
    with request(f"{bucket}/{fixed}") as (client, key):
        entries = list(client.list(key or None).collect())
        entries = [entry for entry in entries if entry["path"] != key]  # the folder's own marker
        if not entries and key and not wanted and Bucket(bucket).exists(key):
            entries = [client.head(key)]
    found = [
        Found(f"{bucket}/{entry['path']}", below, Stamp(entry["size"], str(entry["e_tag"]), {}))
        for entry in entries
        if _matches((below := entry["path"].removeprefix(fixed).lstrip("/")).split("/"), wanted)
    ]
    folders = {each.url.rpartition("/")[0] for each in found}
    # A folder's marker is an empty object whose key ends in a slash, which obstore leaves off.
    real = (
        each
        for each in found
        if each.stamp.size
        or (each.url not in folders and Bucket(bucket).exists(split(each.url)[1]))
    )
    return sorted(real, key=lambda each: each.below.split("/"))


def _matches(names: list[str], patterns: list[str]) -> bool:
    """As in a shell, except that a matching folder brings all that is in it."""
    if not patterns or not names:
        return not patterns
    if patterns[0] == "**":
        return _matches(names, patterns[1:]) or _matches(names[1:], patterns)
    return fnmatchcase(names[0], patterns[0]) and _matches(names[1:], patterns[1:])
