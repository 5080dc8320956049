"""Brings many keys' blocks in from the disk, side by side."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from .records import Table

type Wait = Callable[[], None]  # blocks until one read has ended, without the GIL

_DEPTH = 64  # reads under way. With many more, the kernel would make us wait to add one
_MOST_READS = 6  # for a key: its slot, its record's start and its rest, each with its checksums


def steps_to_read(absent: list[tuple[Table, int]]) -> Iterator[Wait | None]:
    """Each step is short and never blocks. If it gives a `Wait`, call that before the next."""
    keys = deque(absent)
    reads = deque[tuple[Table, int, tuple[int, int], int]]()  # each with its key's count of them
    while keys or reads:
        if keys and len(reads) < _DEPTH:
            table, hashed = keys.popleft()
            count, span = 0, table.start_reading(hashed)
        else:
            table, hashed, done, count = reads.popleft()
            if not table.is_in_memory(*done):
                yield partial(table.read_in, *done)
            span = table.start_reading(hashed, done)
        if span and count < _MOST_READS:
            reads.append((table, hashed, span, count + 1))
        yield None


def read_in(absent: list[tuple[Table, int]]) -> None:
    for wait in steps_to_read(absent):
        if wait:
            wait()
