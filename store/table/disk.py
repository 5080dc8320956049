"""Brings many keys' blocks in from the disk, side by side."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from .records import Table

type Absent = tuple[Table, int, bool]  # a key's table and hash, and whether its value is wanted
type Wait = Callable[[], None]  # blocks until one read has ended, without the GIL

_DEPTH = 64  # reads under way. With many more, the kernel would make us wait to add one
_MOST_BYTES = 64 << 20  # of values; many more would push the first out again
_MOST_READS = 6  # for a key: its slot, its record's start and its rest, each with its checksums


def steps_to_read(absent: list[Absent]) -> Iterator[Wait | None]:
    """Each step is short and never blocks. If it gives a `Wait`, call that before the next."""
    keys = deque(absent)
    reads = deque[tuple[Absent, tuple[int, int], int]]()  # each with its key's count of them
    size = 0
    while keys or reads:
        if keys and len(reads) < _DEPTH:
            key, arrived, count = keys.popleft(), None, 0
        else:
            key, arrived, count = reads.popleft()
        table, hashed, wants_value = key
        if arrived and not table.is_in_memory(*arrived):
            yield partial(table.read_in, *arrived)
        span = table.start_reading(hashed, wants_value and size < _MOST_BYTES, arrived)
        if span and count < _MOST_READS:
            reads.append((key, span, count + 1))
            size += span[1]
        yield None


def read_in(absent: list[Absent]) -> None:
    for wait in steps_to_read(absent):
        if wait:
            wait()
