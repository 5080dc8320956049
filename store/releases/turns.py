"""A build's turn among the deliveries: one class for a whole load, and one for a change set."""

from dataclasses import dataclass, replace

from ..errors import RefusedError
from ..manifest import Manifest
from . import deliveries, rules
from .objections import Gate, Objection
from .record import Delivery, KeptVersion, Release

_MOST_APPLIED = 2_000  # checksums of change sets that a manifest remembers


@dataclass(frozen=True)
class WholeLoad:
    delivery: Delivery

    @classmethod
    def of(cls, release: Release, built: Manifest, started: int) -> WholeLoad:
        """The same content keeps its place, so the change sets that followed it stay owed."""
        own = deliveries.delivery_of(built, started)
        live = release.versions.get(release.live or "")
        for known in release.deliveries:
            if known.is_whole and known.checksum == own.checksum and not (live and live.has(known)):
                return cls(known)
        return cls(replace(own, is_staged=True))

    def describe(self, release: Release, version: KeptVersion) -> None:
        version.whole = version.place = self.delivery.place

    def objections(self, release: Release, version: KeptVersion) -> list[Objection]:
        return []

    def enter(self, release: Release, *, is_staged: bool) -> None:
        is_staged = is_staged and self.delivery.is_staged
        deliveries.put(release, replace(self.delivery, is_staged=is_staged))


@dataclass(frozen=True)
class ChangeSet:
    """Each step gives a new one, as a decision on the log may be made several times."""

    delivery: Delivery
    is_owed: bool = True  # false if it has no rows, or the live version has had it
    is_repeat: bool = False
    notes: tuple[str, ...] = ()

    @classmethod
    def start(cls, release: Release, paths: str) -> ChangeSet:
        """From here on it is owed, whatever becomes of its build."""
        own = Delivery(release.number, release.number, release.time, paths)
        deliveries.put(release, own)
        unread = (debt for debt in release.debts if debt.paths == paths and not debt.checksum)
        if (earlier := next(unread)) == own:
            return cls(own)
        return cls(own)._in_place_of(release, earlier)

    def identified(self, release: Release, checksum: str, live: Manifest) -> ChangeSet:
        """Once its input has been read."""
        own = self.delivery
        if own not in release.deliveries:  # a second run of its paths has taken its place
            own = replace(own, place=release.number)
        deliveries.drop(release, [own])
        for debt in release.lacked_by(release.versions[live.version]):
            if debt.checksum == checksum and not debt.is_whole:
                own = replace(debt, place=min(debt.place, own.place))
                break
        else:
            own = replace(own, checksum=checksum)
            if checksum in applied_to(release, live):
                return replace(self, delivery=own, is_owed=False, is_repeat=True)
        deliveries.put(release, own)
        return replace(self, delivery=own)

    def repeated_on_purpose(self, release: Release) -> ChangeSet:
        deliveries.put(release, self.delivery)
        return replace(self, is_owed=True)

    def next_in_line(self, release: Release) -> ChangeSet:
        """For `--onto VERSION`, which says that nothing comes between the two."""
        debts = release.debts
        if self.delivery not in debts or debts[0] == self.delivery:
            return self
        return self._in_place_of(release, debts[0])

    def as_of(self, release: Release) -> ChangeSet:
        """When its tables are written, by when other commands may have dealt with it."""
        if not self.is_owed:
            return self
        if self.delivery not in release.deliveries:
            raise RefusedError("another build has given these changes up, or taken their place")
        if release.live and self.delivery.id in release.versions[release.live].change_sets:
            return replace(self, is_owed=False, is_repeat=True)
        return self

    def without_rows(self, release: Release) -> ChangeSet:
        deliveries.drop(release, [self.delivery])
        return replace(self, is_owed=False, is_repeat=False)

    def describe(self, release: Release, version: KeptVersion) -> None:
        deliveries.follow(release, version, self.delivery if self.is_owed else None)

    def objections(self, release: Release, version: KeptVersion) -> list[Objection]:
        objections = rules.out_of_order(release, version, release.live)
        if self.is_repeat:
            text = (
                "the live version has had these very changes, and they would undo later ones. "
                "If that is meant, add --accept repeat"
            )
            objections.append(Objection(Gate.REPEAT, text))
        return objections

    def _in_place_of(self, release: Release, debt: Delivery) -> ChangeSet:
        deliveries.drop(release, [debt])
        deliveries.put(release, own := replace(self.delivery, place=debt.place))
        return replace(self, delivery=own, notes=(*self.notes, f"It takes the place of {debt}."))


def applied_to(release: Release, manifest: Manifest) -> dict[str, int]:
    """The places of the change sets that a version has had since its whole load, by checksum."""
    version = release.versions[manifest.version]
    recent = (each for each in release.deliveries if each.id in version.change_sets)
    applied = manifest.applied | {each.checksum: each.place for each in recent if each.checksum}
    since = [(checksum, place) for checksum, place in applied.items() if place > version.whole]
    return dict(since[-_MOST_APPLIED:])
