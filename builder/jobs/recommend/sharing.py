"""Arrays that one task makes, on their way to all the tasks of a later stage."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from ... import Broadcast, Flow, Frames

Layout = list[tuple[tuple[int, ...], Any]]  # each array's shape and type
_WORDS_A_FRAME = 2 << 20


def layout_of(arrays: Iterable[Any]) -> Layout:
    return [(array.shape, array.dtype) for array in arrays]


def as_frames(arrays: Iterable[Any]) -> Frames:
    for words in map(_words, arrays):
        for first in range(0, len(words), _WORDS_A_FRAME):
            yield pl.DataFrame({"words": words[first : first + _WORDS_A_FRAME]})


def broadcast(flow: Flow, frames: Frames, layouts: list[Layout]) -> Iterator[list[Broadcast]]:
    """The arrays of each layout in turn, which the frames hold end to end."""
    held = np.zeros(0, np.uint32)
    for layout in layouts:
        arrays = [flow.new_array(shape, dtype) for shape, dtype in layout]
        for room in map(_words, arrays):
            while len(room):
                held = held if len(held) else next(frames)["words"].to_numpy()
                count = min(len(room), len(held))
                room[:count] = held[:count]
                room, held = room[count:], held[count:]
        yield list(map(flow.broadcast, arrays))


def _words(array: Any) -> Any:
    return np.asarray(array).reshape(-1).view(np.uint32)
