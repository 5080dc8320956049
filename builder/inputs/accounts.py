"""What became of each file's rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ...store.version.contents import MALFORMED

type Lines = Sequence[int] | pl.Series | NDArray[np.int64]
_EXAMPLES = 5
_SAMPLE, _FEWEST = 100, 50  # rows of a file


@dataclass
class Account:
    used: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    malformed: list[tuple[int, str]] = field(default_factory=list)  # the first few: line and fault
    latest: int | None = None  # of its times
    filled: set[str] = field(default_factory=set)  # the optional roles that a used row has
    sample: list[str] = field(default_factory=list)  # of the column that `is_sampled`

    def skip(self, reason: str, rows: int) -> None:
        self.skipped[reason] = self.skipped.get(reason, 0) + rows

    def add(self, other: Account) -> None:
        self.used += other.used
        for reason, rows in other.skipped.items():
            self.skip(reason, rows)
        self.malformed = sorted(self.malformed + other.malformed)[:_EXAMPLES]
        self.latest = max((t for t in (self.latest, other.latest) if t is not None), default=None)
        self.filled |= other.filled
        self.sample = self.sample + other.sample


class Accounts:
    """Those of the files that a reader reads as one. Their lines are numbered in one run."""

    def __init__(self, files: int = 1) -> None:
        self.files = [Account() for _ in range(files)]
        self.starts = np.zeros(1, np.int64)  # each file's first line in that run
        self.shifts = [0]  # and what to add to a line to get its number in its own file
        self.infinities = 0  # that became null

    def file_of(self, lines: Lines) -> NDArray[np.intp]:
        return np.searchsorted(self.starts, lines, "right") - 1

    def place_of(self, line: int) -> tuple[int, int]:
        """A line's file, and its number there."""
        file = int(self.file_of([line])[0])
        return file, int(line) + self.shifts[file]

    def use(self, lines: Lines) -> None:
        for account, rows in self._by_file(lines):
            account.used += rows

    def skip(self, reason: str, lines: Lines) -> None:
        for account, rows in self._by_file(lines):
            account.skip(reason, rows)

    def reject(self, lines: Lines, fault: str) -> None:
        """Count malformed rows. The fault is that of the first."""
        self.skip(MALFORMED, lines)
        file, line = self.place_of(lines[0])
        self.files[file].add(Account(malformed=[(line, fault)]))

    def fill(self, role: str, lines: Lines) -> None:
        for account, _ in self._by_file(lines):
            account.filled.add(role)

    def date(self, lines: pl.Series, times: pl.Series) -> None:
        latest = [(0, times.max())]
        if len(self.files) > 1:
            latest = (
                pl.DataFrame({"file": self.file_of(lines), "time": times})
                .group_by("file")
                .max()
                .rows()
            )
        for file, time in latest:
            self.files[file].add(Account(latest=time))  # type: ignore[arg-type]

    def sample(self, lines: pl.Series, values: pl.Series) -> None:
        """Evenly from each file that has enough rows to tell anything."""
        if len(self.files) == 1:
            step = max(1, len(values) // _SAMPLE)
            if len(values) >= _FEWEST:
                self.files[0].sample += values.gather_every(step).to_list()
            return
        is_taken = (pl.len() >= _FEWEST) & (
            pl.int_range(pl.len()) % (pl.len() // _SAMPLE).clip(1) == 0
        )
        rows = pl.DataFrame({"file": self.file_of(lines), "value": values})
        for file, sample in rows.filter(is_taken.over("file")).group_by("file").agg("value").rows():
            self.files[file].sample += sample

    def _by_file(self, lines: Lines) -> Iterator[tuple[Account, int]]:
        counts = np.bincount(self.file_of(lines)).tolist() if len(self.files) > 1 else [len(lines)]
        return ((account, rows) for account, rows in zip(self.files, counts, strict=False) if rows)
