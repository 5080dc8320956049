"""Reading keys, within the limits."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import NamedTuple

from ...store import Snapshot
from . import limits
from .errors import ArgumentError, Heavy, TooLargeError


def each(snapshot: Snapshot, keys: list[bytes], patient: bool) -> list[bytes | None]:
    """Values that go out in a reply each."""
    light = limits.LIGHT_REPLY_BYTES
    if snapshot.largest_value > light and not patient and max(snapshot.sizes(keys)) > light:
        raise Heavy
    return snapshot.get_many(keys)


def batch(snapshot: Snapshot, keys: list[bytes], patient: bool) -> list[bytes | None]:
    """Values that go out in one reply."""
    if len(keys) > limits.BATCH_KEYS:
        raise TooLargeError(f"a lookup takes at most {limits.BATCH_KEYS:,} keys")
    if len(keys) * snapshot.largest_value > limits.LIGHT_REPLY_BYTES:
        size = sum(snapshot.sizes(keys))
        if size > limits.BATCH_REPLY_BYTES and len(keys) > 1:
            raise TooLargeError(
                f"the values exceed {limits.BATCH_REPLY_BYTES:,} bytes: ask for fewer"
            )
        if size > limits.LIGHT_REPLY_BYTES and not patient:
            raise Heavy
    return snapshot.get_many(keys)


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
    def decode(cls, text: bytes) -> "ScanCursor":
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
