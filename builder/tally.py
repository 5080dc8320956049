from collections import Counter
from dataclasses import dataclass, field
from typing import Any

MALFORMED = "malformed"
_EXAMPLES = 5


@dataclass
class Tally:
    """What one task has to report besides its output. A failed attempt's tally is dropped."""

    counters: Counter[str] = field(default_factory=Counter)
    rows: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    malformed: list[tuple[int, str]] = field(default_factory=list)  # the first few: line and fault
    joins: dict[str, list[int]] = field(default_factory=dict)  # left rows with a match, and all
    notes: dict[str, Any] = field(default_factory=dict)

    def skip(self, reason: str, rows: int = 1) -> None:
        if rows:
            self.skipped[reason] += rows

    def reject(self, line: int, fault: str, rows: int = 1) -> None:
        """Count malformed rows, of which the first is at `line`."""
        self.skip(MALFORMED, rows)
        self.malformed = sorted([*self.malformed, (line, fault)])[:_EXAMPLES]
