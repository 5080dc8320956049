from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import polars as pl

from ...options import InputOptions
from ...tally import Tally
from ..columns import LINE, Selection
from ..files import InputFile

Record = tuple[int, dict[str, Any]]  # with its line


@dataclass
class Reader(ABC):
    """Reads one file, in parts that tasks can take separately.

    Frames have the file's own column names, and `LINE`. Rows that are left out go on the tally.
    """

    file: InputFile
    options: InputOptions
    selection: Selection

    advice = ""  # what else to try when a column is not found
    declares_columns = True  # if so, one that is missing from any file is an error
    commas_likely = False  # as the decimal mark

    @property
    def size(self) -> int:
        """Roughly the bytes of its rows."""
        return self.file.size

    @abstractmethod
    def survey(self) -> list[Any]:
        """Learn the file's layout, and return its parts."""

    @abstractmethod
    def frames(self, part: Any, tally: Tally, scratch: str) -> Iterator[pl.DataFrame]: ...

    def records(self, part: Any, tally: Tally, scratch: str) -> Iterator[Record]:
        frames = self.frames(part, tally, scratch)
        return chain.from_iterable(_records(rows) for f in frames for rows in f.iter_slices(2048))

    def wanted(self, names: list[str]) -> list[str]:
        """The columns worth parsing."""
        if self.selection.takes_all:
            return names
        chosen = self.selection.resolve(names).values()
        return [name for name in names if name in chosen] or names[:1]


def _records(frame: pl.DataFrame) -> Iterator[Record]:
    lines = frame.drop_in_place(LINE).to_list()
    return zip(lines, frame.iter_rows(named=True, buffer_size=2048), strict=True)


def numbered(frame: pl.DataFrame, first: int) -> pl.DataFrame:
    return frame.with_columns(pl.int_range(first, first + len(frame), eager=True).alias(LINE))
