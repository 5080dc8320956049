"""Access to mapped bytes. In compiled code, the C twins in `raw.pxd` stand in."""

from struct import Struct
from typing import Any

_unpack_word = Struct("<Q").unpack_from


def address(buffer: Any) -> Any:
    return buffer


def word(data: Any, at: int) -> int:
    return _unpack_word(data, at)[0]  # type: ignore[no-any-return]


def compare(data: Any, at: int, size: int, key: bytes) -> int:
    """Below, at or above zero, as the stored key sorts before, with or after `key`."""
    stored = data[at : at + size]
    return 0 if stored == key else -1 if stored < key else 1


def prefetch(data: Any, at: int, size: int) -> None:
    """Only compiled code can ask the processor to fetch ahead."""


def uints(buffer: Any, at: int, count: int) -> Any:
    return memoryview(buffer)[at : at + 4 * count].cast("I")


def floats(buffer: Any, at: int, count: int) -> Any:
    return memoryview(buffer)[at : at + 4 * count].cast("f")


def longs(buffer: Any) -> Any:
    return memoryview(buffer).cast("q")


def words(buffer: Any) -> Any:
    return memoryview(buffer).cast("Q")


def octets(buffer: Any) -> Any:
    return buffer


def copied(data: Any, start: int, end: int) -> bytes:
    return bytes(data[start:end])


def paste(target: Any, at: int, data: bytes) -> int:
    """Return where the data ends."""
    target[at : at + len(data)] = data
    return at + len(data)


def blank(size: int) -> Any:
    """Room to `paste` into. In compiled code it is already the `bytes` that it will become."""
    return bytearray(size)
