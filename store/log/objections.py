"""Why a version does not go live. Each reason has a name, which `--accept` takes."""

from dataclasses import dataclass
from enum import StrEnum

from ..errors import RefusedError


class Gate(StrEnum):
    EMPTY = "empty"
    WITHDRAWN = "withdrawn"
    MIN_SHARE = "min-share"
    MIN_OVERLAP = "min-overlap"
    VALUE_TYPE = "value-type"
    FIELDS = "fields"
    COLUMNS = "columns"
    OLDER = "older"
    STRAY_TIMES = "stray-times"
    UNUSABLE_FILE = "unusable-file"
    VECTOR_LENGTH = "vector-length"
    CATALOGUE = "catalogue"
    UNKNOWN_ITEMS = "unknown-items"
    BESTSELLER = "bestseller"
    DAMAGED_LIVE = "damaged-live"

    MAX_LAG = "max-lag"
    REQUIRE_KEY = "require-key"
    CHECK = "check"

    SKIPPED_ROWS = "skipped-rows"
    DELETE_WHEN = "delete-when"
    UNCHANGED_VALUE = "unchanged-value"
    PARTS = "parts"
    OWED = "owed"
    REPEAT = "repeat"


# These two are no gates: neither `--accept` nor `--force` passes them.
HOLD, OVERTAKEN = "hold", "overtaken"


@dataclass(frozen=True)
class Objection:
    gate: str  # empty in a record of format 2
    text: str

    def __str__(self) -> str:
        return f"{self.text} [{self.gate}]" if self.gate else self.text


class BlockedError(RefusedError):
    """A version may not go live as things stand."""

    def __init__(self, version: str, objections: list[Objection]) -> None:
        super().__init__(version, objections)
        self.version = version
        self.objections = objections

    def __str__(self) -> str:
        return f"{self.version} can't go live: {'; '.join(map(str, self.objections))}"
