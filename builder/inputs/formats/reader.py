import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

import polars as pl

from ...options import InputOptions
from ...tally import Tally
from ..columns import LINE, Selection
from ..files import InputFile

Record = tuple[int, dict[str, Any]]  # with its line
_ROWS_AT_ONCE = 2048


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
        return chain.from_iterable(records_of(f.drop(LINE), f[LINE]) for f in frames)

    def wanted(self, names: list[str]) -> list[str]:
        """The columns worth parsing."""
        if self.selection.takes_all:
            return names
        chosen = self.selection.resolve(names).values()
        return [name for name in names if name in chosen] or names[:1]


def records_of(frame: pl.DataFrame, lines: pl.Series) -> Iterator[Record]:
    """The rows as dicts. They are made a few at a time, so that they stay in the cache."""
    record = _record_maker(*frame.columns)
    return chain.from_iterable(
        map(record, *(column.slice(at, _ROWS_AT_ONCE).to_list() for column in (lines, *frame)))
        for at in range(0, len(lines), _ROWS_AT_ONCE)
    )


@lru_cache
def _record_maker(*names: str) -> Callable[..., Record]:
    """A dict display is thrice as fast as `dict(zip())`. The names go in as data, not as code."""
    cells = ", ".join(f"cell{n}" for n in range(len(names)))
    fields = ", ".join(f"name{n}: cell{n}" for n in range(len(names)))
    known = {f"name{n}": sys.intern(name) for n, name in enumerate(names)}
    return eval(f"lambda line, {cells}: (line, {{{fields}}})", known)  # type: ignore[no-any-return]


def numbered(frame: pl.DataFrame, first: int) -> pl.DataFrame:
    return frame.with_columns(pl.int_range(first, first + len(frame), eager=True).alias(LINE))
