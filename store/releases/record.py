"""One record of the release log: a store's whole state, and the step that led to it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ..documents import decode_checked, encode_checked, typed
from ..errors import DamagedError
from ..manifest import Manifest
from .claim import Claim

_WITHDRAWALS_REMEMBERED = 50


@dataclass
class KeptVersion:
    """A finished version."""

    created: str
    keys: int
    size: int
    fingerprint: str
    newest_event: str | None
    started: int  # the record in which its build entered itself
    release: int = 0  # the last record that made it live
    objections: list[str] = field(default_factory=list)
    renewed: list[str] = field(default_factory=list)  # parts that kept under half of their keys
    former_names: list[str] = field(default_factory=list)  # before `forget` derived it
    figures: dict[str, float] = field(default_factory=dict)  # of a recommender, for the page

    @classmethod
    def of(cls, manifest: Manifest, started: int) -> KeptVersion:
        facts = manifest.created, manifest.keys, manifest.size, manifest.fingerprint
        return cls(*facts, manifest.newest_event, started, figures=manifest.figures)


@dataclass
class Hold:
    who: str
    time: str
    reason: str


@dataclass
class Build:
    """How the latest build ended: published, unchanged, kept, blocked or failed."""

    status: str
    version: str
    time: str
    reasons: list[str] = field(default_factory=list)


@dataclass
class Release:
    number: int = 0
    operation: str = ""
    action: str = ""
    subject: str = ""
    who: str = ""
    time: str = ""
    nanoseconds: int = 0  # past `time`, to tell which of two histories is the later
    reason: str = ""

    live: str | None = None
    fallback: list[str] = field(default_factory=list)  # the rollback target comes last
    versions: dict[str, KeptVersion] = field(default_factory=dict)
    withdrawn: dict[str, str] = field(default_factory=dict)  # fingerprints, which outlive pruning
    building: dict[str, Claim] = field(default_factory=dict)
    deleting: dict[str, Claim] = field(default_factory=dict)
    hold: Hold | None = None
    newest_build: int = 0  # where the latest-started build that was accepted began
    last_build: Build | None = None

    @property
    def published(self) -> list[str]:
        """The versions that may be served, best first."""
        return [self.live, *reversed(self.fallback)] if self.live else []

    @property
    def rollback_target(self) -> str | None:
        return next(iter(self.before(self.live)), None)

    def before(self, version: str | None) -> list[str]:
        """The good versions that came before one and differ from it, the latest first."""
        if version is None or version not in self.published:
            return []
        earlier = self.published[self.published.index(version) + 1 :]
        fingerprint = self.versions[version].fingerprint
        return [name for name in earlier if self.versions[name].fingerprint != fingerprint]

    def name_of(self, version: str) -> str:
        """The present name of a version that `forget` may have replaced."""
        heirs = (name for name, kept in self.versions.items() if version in kept.former_names)
        return next(heirs, version)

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

    def note_build(self, status: str, version: str, reasons: Iterable[str] = ()) -> None:
        self.last_build = Build(status, version, self.time, list(reasons))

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
            "rollback_target": self.rollback_target,
            "hold": self.hold and vars(self.hold),
            "last_build": self.last_build and vars(self.last_build),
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
                    "former_names": kept.former_names,
                }
                for name, kept in newest_first
            ],
        }

    def step(self) -> dict[str, Any]:
        """Who did what, when and why."""
        fields = ("number", "time", "who", "action", "subject", "reason", "live")
        return {name: getattr(self, name) for name in fields}

    def encode(self) -> bytes:
        return encode_checked(vars(self))

    @classmethod
    def decode(cls, data: bytes, file: str, number: int) -> Release:
        release = decode_checked(data, file, cls._parse)
        if release.number != number:
            raise DamagedError(file, f"it holds record {release.number}")
        return release

    @classmethod
    def _parse(cls, document: dict[str, Any]) -> Release:
        release = typed(cls, document)
        if not release.versions.keys() >= set(release.published):
            raise ValueError("it publishes a version that it does not keep")
        return release
