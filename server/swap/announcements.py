"""What the follower tells the workers of each store."""

from typing import Any, Literal, TypedDict

# A release record can't be read; a version failed its check; the bucket can't be followed.
type FaultKind = Literal["log", "check", "source"]


class Fault(TypedDict):
    kind: FaultKind
    text: str


class Announcement(TypedDict):
    origin: str | None  # tells the store from a later one of the same name
    version: str | None  # to serve
    fingerprint: str | None
    release: int
    pinnable: list[str]
    fault: Fault | None
    rollback_error: str | None
    swaps: int
    load_failures: int
    state: dict[str, Any]  # the release record's summary
    builds: list[dict[str, Any]]
