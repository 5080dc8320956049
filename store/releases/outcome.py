"""How a build ended."""

from dataclasses import dataclass, field
from typing import Literal

from ..log.objections import Objection
from ..log.record import Delivery
from ..version.manifest import Manifest

type Status = Literal["published", "unchanged", "kept", "blocked"]


@dataclass(frozen=True)
class Outcome:
    """`kept` was not meant to go live. A `blocked` build has `objections`."""

    status: Status
    version: str
    manifest: Manifest
    blocked_by: list[Objection] = field(default_factory=list)
    accepted: list[Objection] = field(default_factory=list)  # by `accept` or `force`
    is_kept: bool = True  # false for changes that were out of order, which can never go live
    is_unchanged: bool = False  # `version` had these tables already, though a gate may object
    owed: list[Delivery] = field(default_factory=list)  # what the live version lacks afterwards
    notes: list[str] = field(default_factory=list)

    @property
    def objections(self) -> list[str]:
        return list(map(str, self.blocked_by))
