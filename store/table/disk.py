"""Brings many keys' blocks in from the disk, side by side."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from .records import Table

type Wait = Callable[[], None]  # blocks until one read has ended, without the GIL

_DEPTH = 64  # reads under way. With many more, the kernel would make us wait to add one
_MOST_READS = 6  # for a key: its slot, its record's start and its rest, each with its checksums


class _Read(NamedTuple):
    table: Table
    hashed: int
    span: tuple[int, int]
    number: int


def steps_to_read(absent: list[tuple[Table, int]]) -> Iterator[Wait | None]:
    """Each step is short and never blocks. If it gives a `Wait`, call that before the next."""
    reads = deque[_Read]()

    def go_on(table: Table, hashed: int, number: int) -> None:
        if number <= _MOST_READS and (span := table.first_absent(hashed)):
            table.file.expect(*span)
            reads.append(_Read(table, hashed, span, number))

    keys = deque(absent)
    while keys or reads:
        if keys and len(reads) < _DEPTH:
            go_on(*keys.popleft(), 1)
        else:
            table, hashed, span, number = reads.popleft()
            if not table.is_in_memory(*span):
                yield partial(table.read_in, *span)
            go_on(table, hashed, number + 1)
        yield None


def read_in(absent: list[tuple[Table, int]]) -> None:
    for wait in steps_to_read(absent):
        if wait:
            wait()
