"""One record of the release log: a store's whole state, and the step that led to it."""

from dataclasses import dataclass, field
from typing import Any

from ..errors import DamagedError
from ..manifest import Manifest
from ..sealed import seal, typed, unseal
from .claim import Claim

_WITHDRAWALS_REMEMBERED = 50


@dataclass
class Kept:
    """A finished version."""

    created: str
    keys: int
    size: int
    fingerprint: str
    newest_event: str | None
    started: int  # the record in which its build entered itself
    release: int = 0  # the last record that made it live
    objections: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, manifest: Manifest, started: int) -> "Kept":
        facts = manifest.created, manifest.keys, manifest.size, manifest.fingerprint
        return cls(*facts, manifest.newest_event, started)


@dataclass
class Hold:
    who: str
    time: str
    reason: str


@dataclass
class Release:
    number: int = 0
    operation: str = ""
    action: str = ""
    subject: str = ""
    who: str = ""
    time: str = ""
    reason: str = ""

    live: str | None = None
    fallback: list[str] = field(default_factory=list)  # the rollback target comes last
    versions: dict[str, Kept] = field(default_factory=dict)
    withdrawn: dict[str, str] = field(default_factory=dict)  # fingerprints, which outlive pruning
    building: dict[str, Claim] = field(default_factory=dict)
    deleting: dict[str, Claim] = field(default_factory=dict)
    hold: Hold | None = None
    newest_build: int = 0  # where the latest-started build that was accepted began

    @property
    def published(self) -> list[str]:
        """The versions that may be served, best first."""
        return [self.live, *reversed(self.fallback)] if self.live else []

    def state_of(self, version: str) -> str:
        if version == self.live:
            return "live"
        if version in self.fallback:
            return "previous"
        return "withdrawn" if self.versions[version].release else "unpublished"

    def describe(self, action: str, subject: str = "", reason: str = "") -> None:
        self.action, self.subject, self.reason = action, subject, reason

    def make_live(self, version: str) -> None:
        self.fallback = [name for name in reversed(self.published) if name != version]
        self.withdrawn.pop(version, None)
        self.live = version
        self.versions[version].release = self.number

    def withdraw_live(self) -> None:
        """Withdraw the live version, and let the next in line stand in its place."""
        assert self.live
        self.withdrawn[self.live] = self.versions[self.live].fingerprint
        self.withdrawn = dict(list(self.withdrawn.items())[-_WITHDRAWALS_REMEMBERED:])
        self.live = self.fallback.pop() if self.fallback else None

    def summary(self) -> dict[str, Any]:
        """The state as `nightkv versions --json` and the status routes give it."""
        newest_first = sorted(self.versions.items(), key=lambda item: -item[1].started)
        return {
            "live": self.live,
            "rollback_target": self.fallback[-1] if self.fallback else None,
            "hold": self.hold and vars(self.hold),
            "building": sorted(self.building),
            "versions": [
                {
                    "name": name,
                    "keys": kept.keys,
                    "state": self.state_of(name),
                    "bytes": kept.size,
                    "created": kept.created,
                    "newest_event": kept.newest_event,
                    "objections": kept.objections,
                }
                for name, kept in newest_first
            ],
        }

    def step(self) -> dict[str, Any]:
        """Who did what, when and why."""
        fields = ("number", "time", "who", "action", "subject", "reason", "live")
        return {name: getattr(self, name) for name in fields}

    def encode(self) -> bytes:
        return seal(vars(self))

    @classmethod
    def decode(cls, data: bytes, file: str, number: int) -> "Release":
        release = unseal(data, file, cls._parse)
        if release.number != number:
            raise DamagedError(file, f"it holds record {release.number}")
        return release

    @classmethod
    def _parse(cls, document: dict[str, Any]) -> "Release":
        for name, kind in (("versions", Kept), ("building", Claim), ("deleting", Claim)):
            document[name] = {key: typed(kind, value) for key, value in document[name].items()}
        document["hold"] = document["hold"] and typed(Hold, document["hold"])
        release = typed(cls, document)
        if not release.versions.keys() >= set(release.published):
            raise ValueError("it publishes a version that it does not keep")
        return release
