from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Tally:
    """What one task has to report besides its output. A failed attempt's tally is dropped."""

    counters: Counter[str] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)  # by the job, after reading
    rows: int = 0  # that it took from a data frame
    accounts: list[Any] = field(default_factory=list)  # one for each file that it read
    joins: dict[str, list[int]] = field(default_factory=dict)  # left rows with a match, and all
    value_types: set[str] = field(default_factory=set)  # of the values that it gave to store
    stored: Counter[Any] = field(default_factory=Counter)  # their bytes and rows
    arrays: list[str] = field(default_factory=list)  # the files of those that it shares
    result: Any = None  # the job's own
    locate: Callable[[int], str] | None = None  # a line of what it is reading, for a message

    def clear(self) -> None:
        vars(self).update(vars(Tally()))

    def count(self, name: str, amount: int) -> None:
        if amount:
            self.counters[name] += amount

    def skip(self, reason: str, rows: int = 1) -> None:
        if rows:
            self.skipped[reason] += rows
