"""One record of the release log: a store's whole state, and the step that led to it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import DamagedError
from ..storage.documents import decode_checked, encode_checked, typed
from ..version.manifest import Manifest
from .claim import Claim
from .objections import HOLD, Objection

REPAIR = "repair"  # the action that writes past a damaged record
_WITHDRAWALS_REMEMBERED = 50
_DERIVED = re.compile(r"(.*)\.f(\d+)")
_LONGEST_STEM = 190  # of a derived name, which leaves room for its number


@dataclass(frozen=True)
class Delivery:
    """A change set from when it starts, or a whole load from when it is built."""

    id: int  # the record in which its build began
    place: float  # in their order: its `id`, or the place of the one that it stands for
    time: str
    paths: str
    checksum: str | None = None  # once its input has been read
    is_whole: bool = False
    is_staged: bool = False  # a whole load that nobody has tried to make live
    awaits: str | None = None  # the version that it is to follow, if there was none of that name
    has_been_live: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        content = f"checksum {self.checksum}" if self.checksum else "never read"
        kind = "a whole load, " if self.is_whole else ""
        return f"{self.paths} ({kind}started {self.time}, {content})"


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
    objections: list[Objection] = field(default_factory=list)
    renewed: list[str] = field(default_factory=list)  # parts that kept under half of their keys
    former_names: list[str] = field(default_factory=list)  # the one before any `forget`
    figures: dict[str, float] = field(default_factory=dict)  # of a recommender, for the page

    clean_of: int = 0  # the number of a list of forgotten IDs
    is_unchecked: bool = False  # its rows are from format 2, and count as clean until a `forget`

    onto: str | None = None  # the version to which it made changes
    whole: float = 0  # the place of its whole load, which covers all earlier deliveries
    change_sets: list[int] = field(default_factory=list)  # the IDs of those that it has since
    place: float = 0  # of the last of all these
    checksum: str | None = None  # of its own change set
    absorbed: str | None = None  # that of the last that took a debt's place, and changed nothing

    @classmethod
    def of(cls, manifest: Manifest, started: int) -> KeptVersion:
        return cls(
            manifest.created,
            manifest.keys,
            manifest.size,
            manifest.fingerprint,
            manifest.newest_event,
            started,
            figures=manifest.figures,
            clean_of=manifest.clean_of,
            onto=manifest.onto,
            whole=0 if manifest.onto else started,
            place=started,
        )

    def has(self, delivery: Delivery) -> bool:
        return delivery.place <= self.whole or delivery.id in self.change_sets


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
    objections: list[Objection] = field(default_factory=list)
    error: str | None = None  # only its class, as its message may quote a customer's row

    def summary(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "version": self.version,
            "time": self.time,
            "reasons": [self.error] if self.error else list(map(str, self.objections)),
            "gates": [objection.gate for objection in self.objections],
        }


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

    is_upgraded: bool = False  # whether the next two are known. Formats 1 and 2 lack them
    forgotten: int = 0  # the list of forgotten IDs that holds
    deliveries: list[Delivery] = field(default_factory=list)  # in order of place

    @property
    def published(self) -> list[str]:
        """The versions that may be served, best first."""
        return [self.live, *reversed(self.fallback)] if self.live else []

    @property
    def rollback_target(self) -> str | None:
        return next(iter(self.before(self.live)), None)

    @property
    def behind(self) -> list[str]:
        """The versions that may hold a forgotten ID."""
        return [name for name, kept in self.versions.items() if kept.clean_of < self.forgotten]

    @property
    def debts(self) -> list[Delivery]:
        """What the live version lacks, in order. So whatever changes `live` keeps them right."""
        if not self.takes_change_sets:
            return []
        return self.lacked_by(self.versions[self.live]) if self.live else []

    @property
    def takes_change_sets(self) -> bool:
        return any(not delivery.is_whole for delivery in self.deliveries)

    def lacked_by(self, version: KeptVersion) -> list[Delivery]:
        return [each for each in self.deliveries if not (version.has(each) or each.is_staged)]

    def before(self, version: str | None) -> list[str]:
        """The good versions that came before one and differ from it, the latest first."""
        if version is None or version not in self.published:
            return []
        earlier = self.published[self.published.index(version) + 1 :]
        fingerprint = self.versions[version].fingerprint
        return [name for name in earlier if self.versions[name].fingerprint != fingerprint]

    def name_of(self, version: str) -> str:
        """The present name of a version that `forget` may have replaced."""
        if version in self.versions:
            return version
        heirs = (n for n, kept in self.versions.items() if was_named(kept.former_names, version))
        return next(heirs, version)

    def state_of(self, version: str) -> str:
        if version == self.live:
            return "live"
        if version in self.fallback:
            return "previous"
        return "withdrawn" if self.versions[version].release else "unpublished"

    def describe(self, action: str, subject: str = "", reason: str = "") -> None:
        self.action, self.subject, self.reason = action, subject, reason

    def new_claim(self, *, finished: bool = False, is_forgetting: bool = False) -> Claim:
        return Claim.new(self.number, self.forgotten, finished, is_forgetting)

    def make_live(self, version: str) -> None:
        self.fallback = [name for name in reversed(self.published) if name != version]
        self.withdrawn.pop(version, None)
        self.live = version
        self.versions[version].release = self.number

    def note_build(self, status: str, version: str, objections: Iterable[Objection] = ()) -> None:
        self.last_build = Build(status, version, self.time, list(objections))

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
            "last_build": self.last_build and self.last_build.summary(),
            "building": sorted(self.building),
            "owed": summary_of(self.debts),
            "not_yet_erased": self.behind,
            "versions": [
                {
                    "name": name,
                    "keys": kept.keys,
                    "state": self.state_of(name),
                    "bytes": kept.size,
                    "created": kept.created,
                    "newest_event": kept.newest_event,
                    "objections": list(map(str, kept.objections)),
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
    def _parse(cls, document: dict[str, Any], _format: int) -> Release:
        if "is_upgraded" not in document:
            _type_the_sentences(document)
        release = typed(cls, document)
        if not release.versions.keys() >= set(release.published):
            raise ValueError("it publishes a version that it does not keep")
        return release


def summary_of(debts: Iterable[Delivery]) -> list[dict[str, Any]]:
    return [
        {"paths": d.paths, "time": d.time, "checksum": d.checksum, "is_whole": d.is_whole}
        for d in debts
    ]


def derived_name(original: str, number: int) -> str:
    return f"{original[:_LONGEST_STEM]}.f{number}"


def times_derived(name: str) -> int:
    return int(derived[2]) if (derived := _DERIVED.fullmatch(name)) else 0


def was_named(former_names: Sequence[str], name: str) -> bool:
    """Only the original name is kept, as each later one follows from it."""
    if not former_names:
        return False
    return name in former_names or name == derived_name(former_names[0], times_derived(name))


def _type_the_sentences(document: dict[str, Any]) -> None:
    """Formats 1 and 2 had only words where format 3 has kinds."""

    def objections(texts: list[str]) -> list[dict[str, str]]:
        return [
            {"gate": HOLD if text.startswith("the store is on hold") else "", "text": text}
            for text in texts
        ]

    for kept in document.get("versions", {}).values():
        kept["objections"] = objections(kept.get("objections", []))
    if build := document.get("last_build"):
        reasons = build.pop("reasons")
        if build["status"] == "failed":
            build["error"] = reasons[0]
        else:
            build["objections"] = objections(reasons)
    if document.get("reason", "").startswith("(past a damaged record)"):
        document["action"] = REPAIR
