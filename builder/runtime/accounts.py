"""What a job's tasks have counted, added up."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ..inputs.accounts import Account
from ..rows.tally import Tally


@dataclass(frozen=True)
class HotKey:
    """A shuffle's most frequent key, estimated from samples."""

    stage: str
    by: tuple[str, ...]
    key: tuple[Any, ...]
    rows: int
    share: float


@dataclass
class JobAccounts:
    counters: Counter[str] = field(default_factory=Counter)
    skipped_later: Counter[str] = field(default_factory=Counter)  # in no known file
    rows_given: int = 0  # as a data frame, not read from a file
    given: Account = field(default_factory=Account)  # what became of those
    checksum_given: str = ""  # of those, unless they lie on a cluster
    joins: dict[str, list[int]] = field(default_factory=dict)
    hot_keys: list[HotKey] = field(default_factory=list)

    def add(self, tally: Tally, *, reads_input: bool = False) -> None:
        """The inputs keep their own account of the rows that a reading task skips."""
        self.counters.update(tally.counters)
        for on, counts in tally.joins.items():
            self.joins[on] = [
                a + b for a, b in zip(self.joins.get(on, (0, 0)), counts, strict=True)
            ]
        if not reads_input:
            self.rows_given += tally.rows
            for account in tally.accounts:
                self.given.add(account)
            self.skipped_later.update(tally.skipped)
