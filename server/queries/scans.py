"""Scans, page by page."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import NamedTuple
from zlib import crc32

from ...store import Snapshot
from ..swap.store_view import StoreView
from . import limits
from .errors import ArgumentError

_TAGS, _PLACES = 1 << 20, 1 << 32  # together they fit JavaScript's numbers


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
