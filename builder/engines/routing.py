"""Which stored rows go to which of a stage's tasks on Spark.

The driver knows each finished task's output only as a whole, and tasks that read the same outputs
share one entry here. So this grows with the tasks of the two stages, and not with their product.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ..errors import JobError
from ..inputs.file import InputFile
from ..rows.batches import serialised
from ..runtime.shuffle import BUCKET
from ..runtime.spill import Piece, Span
from ..runtime.task import Task

FILES = -1  # in place of a partition's number: the input files that a task reads


class Home(NamedTuple):
    """Where an output, or a fetched file, is stored."""

    stage: str
    partition: int
    checksum: int


class Stored(NamedTuple):
    """An element of a stage's RDD: a piece of a task's output, or a chunk of a file."""

    name: str
    checksum: int
    order: int
    piece: Piece | None
    data: bytes


class Parcel(NamedTuple):
    task: int
    slot: int  # which of the task's partitions
    rank: int  # of its output, among those that the partition reads
    stored: Stored


@dataclass
class _Readers:
    """Partitions that read the same outputs. Their spans are all equal, or else apart."""

    columns: list[str] | None = None
    spans: list[Span] = field(default_factory=list)
    places: list[tuple[int, int]] = field(default_factory=list)  # the task and the slot


class Routes:
    def __init__(self, tasks: dict[int, Task], homes: dict[str, Home]) -> None:
        self._by_name = defaultdict[str, list[tuple[_Readers, int]]](list)
        groups: dict[object, _Readers] = {}
        for number, task in tasks.items():
            for slot, part in enumerate(task.partitions):
                # A second reader of the same range, as after `concat`, starts a group of its own.
                key = (id(part.pieces), slot, str(part.columns))
                readers = groups.get(key)
                if not readers or not _may_follow(readers.spans, part.span):
                    readers = groups[key] = _Readers(part.columns)
                    for rank, piece in enumerate(part.pieces):
                        self._by_name[piece.file].append((readers, rank))
                readers.spans.append(part.span)
                readers.places.append((number, slot))
            for path in paths_of(task):
                self._by_name[path].append((_Readers(None, [Span()], [(number, FILES)]), 0))
        self._checksums = {name: homes[name].checksum for name in self._by_name}
        self.stages = sorted({homes[name].stage for name in self._by_name})

    def parcels(self, stored: Stored) -> Iterator[Parcel]:
        if self._checksums.get(stored.name, stored.checksum) != stored.checksum:
            raise JobError("a task that Spark ran again gave other rows: make it deterministic")
        for readers, rank in self._by_name.get(stored.name, ()):
            for at, cut in _cuts(stored, readers):
                yield Parcel(*readers.places[at], rank, cut)


def paths_of(task: Task) -> list[str]:
    """The files that the engine must bring to a task."""
    files = task.source if isinstance(task.source, list) else getattr(task.source, "files", ())
    own = (file for file in files if isinstance(file, InputFile) and file.stamp is None)
    return list(dict.fromkeys(file.path for file in own))


def homes_of(tasks: Sequence[Task], homes: dict[str, Home]) -> dict[int, tuple[str, int]]:
    """The tasks that need no shuffle, each with the partition that holds all that it reads."""
    found: dict[int, tuple[str, int]] = {}
    taken = set()
    for number, task in enumerate(tasks):
        names = paths_of(task)
        if len(task.partitions) == 1 and len((part := task.partitions[0]).pieces) == 1:
            names = (
                [part.pieces[0].file]
                if part.span == Span() and part.pieces[0].file not in taken
                else []
            )
            taken.update(names)  # other readers of it would have to wait their turn
        places = {homes[name][:2] for name in names}
        if len(places) == 1:
            found[number] = places.pop()
    return found


def without_pieces(task: Task) -> Task:
    return replace(task, partitions=[replace(part, pieces=[]) for part in task.partitions])


def _may_follow(spans: list[Span], span: Span) -> bool:
    return span == spans[0] == spans[-1] or (
        span.low >= spans[-1].high and (len(spans) == 1 or spans[0] != spans[1])
    )


def _cuts(stored: Stored, readers: _Readers) -> Iterator[tuple[int, Stored]]:
    """For each reader whose span the piece reaches, the rows that are its own."""
    piece, spans = stored.piece, readers.spans
    if piece is None:
        yield 0, stored
        return
    first = bisect_right(spans, piece.span.low, key=lambda span: span.high)
    last = bisect_left(spans, piece.span.high, key=lambda span: span.low)
    frame: Any = None
    for at in range(first, last):
        low, high = spans[at]
        is_within = low <= piece.span.low and piece.span.high <= high
        if is_within and readers.columns is None:
            yield at, stored
            continue
        if frame is None:
            frame = pl.read_ipc_stream(stored.data, columns=readers.columns)
            if not is_within:
                buckets = frame[BUCKET].to_numpy()
                order = np.argsort(buckets, kind="stable")
                buckets = buckets[order].astype(np.int32)
        own = (
            frame if is_within else frame[np.sort(order[slice(*buckets.searchsorted([low, high]))])]
        )
        if len(own):
            cut = piece._replace(
                span=piece.span if is_within else spans[at], rows=len(own), mapped=False
            )
            yield at, stored._replace(piece=cut, data=serialised(own))
