"""A build's turn among the deliveries. A whole load and a change set answer the same questions."""

from dataclasses import dataclass, replace

from ..errors import RefusedError
from ..log import deliveries, rules
from ..log.objections import OVERTAKEN, Gate, Objection
from ..log.record import Delivery, KeptVersion, Release
from ..version.manifest import Manifest

type Turn = WholeLoad | ChangeSet
_MOST_APPLIED = 2_000  # checksums of change sets that a manifest remembers
_HAD = "the live version has had these very changes"
_COVERED = "a whole load that started later has taken the place of these very changes"


@dataclass(frozen=True)
class WholeLoad:
    delivery: Delivery
    started: int
    counts: bool  # false if no change set can follow it

    @classmethod
    def of(cls, release: Release, built: Manifest, started: int) -> WholeLoad:
        """The same content keeps its place, so the change sets that followed it stay owed."""
        own = replace(deliveries.delivery_of(built, started), is_staged=True)
        live = release.versions.get(release.live or "")
        for known in release.deliveries:
            if known.is_whole and known.checksum == own.checksum and not (live and live.has(known)):
                own = known
        return cls(own, started, built.takes_changes)

    def describe(self, release: Release, version: KeptVersion) -> None:
        version.whole = version.place = self.delivery.place

    def is_news_to(self, live: KeptVersion) -> bool:
        return not live.has(self.delivery)

    def out_of_order(self, release: Release, version: KeptVersion) -> list[Objection]:
        return []

    def overtaken(self, release: Release) -> list[Objection]:
        if release.newest_build <= self.started:
            return []
        return [Objection(OVERTAKEN, "a build that started later has already been accepted")]

    def enter(self, release: Release, *, is_staged: bool) -> None:
        if self.counts:
            is_staged = is_staged and self.delivery.is_staged
            deliveries.put(release, replace(self.delivery, is_staged=is_staged))

    def notes(self, settled: list[Delivery]) -> list[str]:
        return [f"It takes the place of {debt}." for debt in settled]


@dataclass(frozen=True)
class ChangeSet:
    """Each step gives a new one, as a decision on the log may be made several times."""

    delivery: Delivery
    is_owed: bool = True  # false if it has no rows, or is a repeat
    repeats: str = ""  # how, if it is a repeat
    replaced: tuple[Delivery, ...] = ()  # the debts whose place it has taken

    @classmethod
    def start(
        cls, release: Release, paths: str, awaits: str | None, *, may_be_retry: bool
    ) -> ChangeSet:
        """From here on it is owed, whatever becomes of its build."""
        own = Delivery(release.number, release.number, release.time, paths, awaits=awaits)
        deliveries.put(release, own)
        for debt in release.debts:
            if may_be_retry and debt != own and debt.paths == paths and not debt.checksum:
                return cls(own)._in_place_of(release, debt)
        return cls(own)

    def identified(self, release: Release, checksum: str, live: Manifest) -> ChangeSet:
        """Once its input has been read."""
        self._check_listed(release)
        deliveries.drop(release, [self.delivery])
        own = replace(self.delivery, checksum=checksum)
        for debt in release.lacked_by(release.versions[live.version]):
            if debt.checksum == checksum and not debt.is_whole:
                own = replace(debt, place=min(debt.place, own.place))
                break
        else:
            if repeats := _how_repeated(release, checksum, live):
                return replace(self, delivery=own, is_owed=False, repeats=repeats)
        deliveries.put(release, own)
        return replace(self, delivery=own)

    def as_retry(self, release: Release) -> ChangeSet:
        """It has had its turn, even if it was empty, and must not take another debt's place."""
        deliveries.drop(release, [self.delivery] if self.is_owed else [])
        return replace(self, is_owed=False, repeats=_HAD)

    def repeated_on_purpose(self, release: Release) -> ChangeSet:
        deliveries.put(release, self.delivery)
        return replace(self, is_owed=True)

    def next_in_line(self, release: Release) -> ChangeSet:
        """For `--onto VERSION`, which says that nothing comes between the two."""
        debts = release.debts
        if self.delivery not in debts or debts[0] == self.delivery:
            return self
        oldest = debts[0]
        if oldest.awaits is None or release.name_of(oldest.awaits) in release.versions:
            return self._in_place_of(release, oldest)
        # That one ran ahead of a night that was missing, and this is such a night.
        earlier = (each.place for each in release.deliveries if each.place < oldest.place)
        place = (max([oldest.place - 1, *earlier]) + oldest.place) / 2
        own = replace(self.delivery, place=place)
        deliveries.put(release, own)
        return replace(self, delivery=own)

    def as_of(self, release: Release) -> ChangeSet:
        """When its tables are written, by when other commands may have dealt with it."""
        if not self.is_owed:
            return self
        self._check_listed(release)
        if release.live and self.delivery.id in release.versions[release.live].change_sets:
            return replace(self, is_owed=False, repeats=_HAD)
        return self

    def without_rows(self, release: Release) -> ChangeSet:
        deliveries.drop(release, [self.delivery])
        return replace(self, is_owed=False, repeats="")

    def describe(self, release: Release, version: KeptVersion) -> None:
        deliveries.follow(release, version, self.delivery if self.is_owed else None)
        version.checksum = self.delivery.checksum
        version.absorbed = self.delivery.checksum if self.replaced else None

    def is_news_to(self, live: KeptVersion) -> bool:
        return self.is_owed

    def out_of_order(self, release: Release, version: KeptVersion) -> list[Objection]:
        """Also if it changes nothing today, as it might once an earlier one has come."""
        objections = rules.out_of_order(release, version, release.live)
        live = release.versions.get(release.live or "")
        if live and live.fingerprint != version.fingerprint:
            if self.repeats:
                text = f"{self.repeats}, and they would put old values back"
                objections.append(Objection(Gate.REPEAT, f"{text}. To do so, add --accept repeat"))
        elif self.repeats and not self.is_owed and self._may_be_another_night(release):
            text = f"{self.repeats}, from another path. They may be meant to follow what is owed"
            advice = "If so, load that first, and then this with --accept repeat"
            objections.append(Objection(Gate.REPEAT, f"{text}. {advice}"))
        return objections

    def overtaken(self, release: Release) -> list[Objection]:
        """Never by when it ran: its place says when its turn is."""
        return []

    def enter(self, release: Release, *, is_staged: bool) -> None:
        """It has been listed since it started."""

    def notes(self, settled: list[Delivery]) -> list[str]:
        return [
            *(f"It takes the place of {debt}." for debt in self.replaced),
            *(f"It goes on without {debt}." for debt in settled),
        ]

    def _may_be_another_night(self, release: Release) -> bool:
        own = self.delivery.paths, self.delivery.checksum
        is_retry = any((each.paths, each.checksum) == own for each in release.deliveries)
        return bool(release.debts) and not is_retry

    def _check_listed(self, release: Release) -> None:
        if self.delivery not in release.deliveries:
            raise RefusedError("another build has given these changes up, or taken their place")

    def _in_place_of(self, release: Release, debt: Delivery) -> ChangeSet:
        deliveries.drop(release, [debt])
        own = replace(self.delivery, place=debt.place)
        deliveries.put(release, own)
        return replace(self, delivery=own, replaced=(*self.replaced, debt))


def applied_to(release: Release, manifest: Manifest) -> dict[str, float]:
    """The places of the change sets that a version has had since its whole load, by checksum."""
    version = release.versions[manifest.version]
    recent = (each for each in release.deliveries if each.id in version.change_sets)
    applied = manifest.applied | {each.checksum: each.place for each in recent if each.checksum}
    since = [(checksum, place) for checksum, place in applied.items() if place > version.whole]
    return dict(since[-_MOST_APPLIED:])


def _how_repeated(release: Release, checksum: str, live: Manifest) -> str:
    if checksum in applied_to(release, live):
        return _HAD
    # A scheduler's late retry of a night that failed, after somebody has loaded the whole table.
    alike = (each for each in release.deliveries if each.checksum == checksum)
    return _COVERED if any(not (each.is_whole or each.has_been_live) for each in alike) else ""
