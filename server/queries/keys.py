"""Reading keys, within the limits."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sized
from typing import NamedTuple
from zlib import crc32

from ...store import Snapshot
from ..swap.store_view import StoreView
from . import limits
from .errors import ArgumentError, Deferred, TooLargeError

_TAGS, _PLACES = 1 << 20, 1 << 32  # together they fit JavaScript's numbers


def each(snapshot: Snapshot, keys: list[bytes], allow_large: bool) -> list[bytes | None]:
    """Values that go out in a reply each."""
    light = limits.LIGHT_REPLY_BYTES
    if snapshot.largest_value > light and not allow_large and max(snapshot.sizes(keys)) > light:
        raise Deferred
    return snapshot.get_many(keys)


def batch(snapshot: Snapshot, keys: list[bytes], allow_large: bool) -> list[bytes | None]:
    """Values that go out in one reply."""
    check_count(keys)
    if len(keys) * snapshot.largest_value > limits.LIGHT_REPLY_BYTES:
        check_size(sum(snapshot.sizes(keys)), len(keys), allow_large)
    return snapshot.get_many(keys)


def size(snapshot: Snapshot, key: bytes) -> int | None:
    """Of the value, which is not read. None for a miss."""
    return snapshot.sizes([key])[0] or (None if snapshot.get(key) is None else 0)


def check_count(keys: Sized) -> None:
    if len(keys) > limits.BATCH_KEYS:
        raise TooLargeError(f"a lookup takes at most {limits.BATCH_KEYS:,} keys or fields")


def check_size(size: int, values: int, allow_large: bool) -> None:
    if size > limits.BATCH_REPLY_BYTES and values > 1:
        raise TooLargeError(f"the values exceed {limits.BATCH_REPLY_BYTES:,} bytes: ask for fewer")
    if size > limits.LIGHT_REPLY_BYTES and not allow_large:
        raise Deferred


class ScanCursor(NamedTuple):
    """Where a scan goes on. It holds the scan's bounds, so that it can be sent alone."""

    version: bytes
    start: bytes
    shared: int  # how much of `start` is the prefix
    end: bytes | None

    def encode(self) -> bytes:
        sizes = b"%b %d %d %d " % (self.version, len(self.start), self.shared, self.end is not None)
        return urlsafe_b64encode(sizes + self.start + (self.end or b"")).rstrip(b"=")

    @classmethod
    def decode(cls, text: bytes) -> ScanCursor:
        try:
            version, size, shared, ends, keys = urlsafe_b64decode(text + b"===").split(b" ", 4)
            return cls(
                version, keys[: int(size)], int(shared), keys[int(size) :] if int(ends) else None
            )
        except ValueError:
            raise ArgumentError("the cursor is not one that a scan gave") from None


def scan_page(
    snapshot: Snapshot, prefix: bytes, start: bytes | None, end: bytes | None, limit: int
) -> tuple[list[tuple[bytes, bytes]], ScanCursor | None]:
    pairs: list[tuple[bytes, bytes]] = []
    size = 0
    for key, value in snapshot.scan(prefix, start, end):
        size += len(key) + len(value)
        if len(pairs) == limit or (pairs and size > limits.BATCH_REPLY_BYTES):
            return pairs, ScanCursor(snapshot.version.encode(), key, len(prefix), end)
        pairs.append((key, value))
    return pairs, None


def unordered_page(
    store: StoreView, live: Snapshot, prefix: bytes, cursor: int, about: int
) -> tuple[list[bytes], int]:
    """Keys in no order, for a cursor that must be a number. It starts and ends as 0.

    The cursor holds a tag of its version and a place in it, so any worker can go on from it.
    """
    tag, place = divmod(cursor, _PLACES)
    versions = [name for name in store.announced["pinnable"] if _tag(name) == tag]
    snapshot = live if not cursor else store.pinned(versions[0]) if versions else None
    if snapshot is None:
        raise ArgumentError("the cursor's version is no longer served: start the scan again")
    found, following = snapshot.keys_from(place, prefix, about)
    return found, following and _tag(snapshot.version) * _PLACES + following


def _tag(version: str) -> int:
    return 1 + crc32(version.encode()) % _TAGS
