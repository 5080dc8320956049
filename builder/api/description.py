"""What a job says of its result. The manifest takes all of it from here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...store.gates.gates import JobGates
from ...store.version.contents import Serving, Timeline


@dataclass(eq=False)
class Description:
    parts: Sequence[str] | None = None  # key prefixes; by default they are found
    serving: Serving | None = None  # if set, rows with a column `model` are the model's
    needs: list[str] = field(default_factory=list)  # stores that a server must load beside it

    # For the gates.
    newest_event: str | None = None
    timeline: Timeline | None = None
    items: int | None = None  # that can be recommended. No change set can follow such lists
    filled: dict[str, float] = field(default_factory=dict)  # of those, by a catalogue's column
    unmatched_deletes: list[str] = field(default_factory=list)  # words that seem to mean delete
    gates: JobGates | None = None

    # For people.
    report: dict[str, Any] = field(default_factory=dict)  # any JSON
    figures: dict[str, float] = field(default_factory=dict)  # that the page charts over the nights
    without_effect: list[str] = field(default_factory=list)  # settings that matched nothing

    # Once all is stored, this gets the results of the last stage's tasks, and may add to the above.
    when_stored: Callable[[list[Any]], None] | None = None

    def say(self, label: str, text: str) -> None:
        """Add a line to the report. It is shown in place of `report[label]`."""
        self.report.setdefault("lines", []).append((label, text))

    def complete(self, results: list[Any]) -> None:
        if self.when_stored:
            self.when_stored(results)
