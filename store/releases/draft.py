"""A build's passage through the release log: enter, write, then publish or stand aside."""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import Literal, Self

from .. import clock
from ..errors import NightkvError, RefusedError
from ..folders import check_may_become_store
from ..limits import check_name
from ..manifest import Manifest
from ..store import Store
from .change_sets import check_base_is_live
from .claim import Claim
from .gates import Gates
from .record import KeptVersion, Release
from .retention import delete, is_retired, unlisted

type Status = Literal["published", "unchanged", "kept", "blocked"]
NO_NEW_VERSION = "no new version"


@dataclass(frozen=True)
class Outcome:
    """`kept` was not meant to go live. A `blocked` build has `objections`."""

    status: Status
    version: str
    manifest: Manifest
    objections: list[str] = field(default_factory=list)

    @property
    def is_new(self) -> bool:
        """False if the build's tables were those of a version that the store had."""
        return self.version == self.manifest.version


class Draft:
    """A version being written to `folder`. Unless `finish` keeps it, it is deleted on exit."""

    def __init__(self, store: Store, version: str | None = None, *, nightly: bool = True) -> None:
        """Unless it is `nightly`, its failure is not the store's."""
        self._store, self._is_nightly = store, nightly
        self._wanted = version if version is None else check_name(version, "version")

    def __enter__(self) -> Self:
        check_may_become_store(self._store)
        delete(self._store, self._dead_namesake, "prune")
        self.version, self._claim = self._store.log.change(self._enter)
        self._store.log.set_room_aside()
        self.folder = self._store.folder(self.version)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        reason = f"failed: {type(error).__name__}" if error else NO_NEW_VERSION

        def unfinished(release: Release) -> list[str]:
            if release.building.get(self.version) != self._claim:
                wrote_on = error and self.version in unlisted(self._store, release)
                return [self.version] * bool(wrote_on)  # after it was ousted
            if error and self._is_nightly:
                release.note_build("failed", self.version, [type(error).__name__])
            return [self.version]

        # If even this fails, the next prune finds a dead claim.
        with suppress(OSError, NightkvError):
            delete(self._store, unfinished, "discard", reason)

    def check_mine(self) -> None:
        self._check_mine(self._store.state())

    @property
    def is_ousted_by_forget(self) -> bool:
        since = takewhile(lambda r: r.number > self._claim.record, self._store.log.history())
        ended = [release for release in since if release.building.get(self.version) != self._claim]
        return bool(ended) and ended[-1].action == "forget"

    def finish(
        self, built: Manifest, gates: Gates, *, publish: bool = True, force: bool = False
    ) -> Outcome:
        """Write the manifest, and publish unless a gate, a hold or a later build is in the way."""
        store, candidate = self._store, built
        self.check_mine()
        if self._wanted not in (None, self.version):
            candidate = store.whole_manifest(store.name_of(self._wanted))
            self._check_same(candidate, built)
            store.verify(candidate.version)
            if store.state().state_of(candidate.version) in ("live", "previous"):
                return self._unchanged(candidate.version, built, gates, force)
        elif self._wanted is None and (live := self._sound_twin(store.state(), built)):
            return self._unchanged(live, built, gates, force)
        elif not built.save(self.folder):
            self._check_same(store.manifest(self.version), built)
        store.snapshot(candidate.version).close()  # executors elsewhere may have lost tables
        outcome = self._decide(candidate, gates, publish, force)
        if outcome.version == self.version:
            # What dead workers and earlier tries left. The name is ours for good by now.
            for name in set(self.folder.names()) - set(built.files):
                self.folder.delete(name)
        return outcome

    def _dead_namesake(self, release: Release) -> list[str]:
        return [n for n, claim in release.building.items() if n == self._wanted and claim.is_dead]

    def _enter(self, release: Release) -> tuple[str, Claim]:
        name = self._wanted and release.name_of(self._wanted)
        if name is not None and is_retired(self._store, release, name):
            raise RefusedError(f"{name} named a version that was pruned: choose a new --version")
        if name in release.deleting and not release.deleting[name].is_dead:
            raise RefusedError(f"the remains of {name} are being deleted: try again in a moment")
        if name is None or name in release.versions:
            # A finished version is never written to. Its rerun is built aside, then compared.
            name = self._fresh_name(release)
        release.deleting.pop(name, None)
        release.building[name] = Claim.new(release.number)
        release.describe("begin", name)
        return name, release.building[name]

    def _fresh_name(self, release: Release) -> str:
        stem = clock.stamp().replace("-", "").replace(":", "")
        taken = release.versions | release.building | release.deleting
        names = (f"{stem}-{n}" if n > 1 else stem for n in count(1))
        return next(n for n in names if n not in taken and not is_retired(self._store, release, n))

    def _sound_twin(self, release: Release, built: Manifest) -> str | None:
        """The live version, if it has the same tables. A rebuild replaces one that is damaged."""
        if release.live and release.versions[release.live].fingerprint == built.fingerprint:
            with suppress(NightkvError):
                return self._store.verify(release.live).version
        return None

    def _unchanged(self, twin: str, built: Manifest, gates: Gates, force: bool) -> Outcome:
        objections = [] if force else list(gates.of_the_user(self._store, built, twin))
        return self._store.log.change(lambda release: self._same(release, twin, built, objections))

    def _same(self, release: Release, twin: str, built: Manifest, objections: list[str]) -> Outcome:
        self._check_mine(release)
        if twin == release.live:
            release.newest_build = max(release.newest_build, self._claim.record)
        status: Status = "blocked" if objections else "unchanged"
        release.note_build(status, twin, objections)
        release.describe(
            "unchanged", twin, "; ".join(["a build gave the same tables", *objections])
        )
        return Outcome(status, twin, built, objections)

    def _decide(self, built: Manifest, gates: Gates, publish: bool, force: bool) -> Outcome:
        name, started = built.version, self._claim.record
        of_the_user = [] if force else list(gates.of_the_user(self._store, built, name))

        def decide(release: Release) -> Outcome:
            self._check_mine(release)
            if self._wanted is None and (twin := self._sound_twin(release, built)):
                return self._same(release, twin, built, of_the_user)
            if name == self.version:
                check_base_is_live(built, release, "run the build again")
                del release.building[name]
                release.versions[name] = KeptVersion.of(built, started)
            elif name not in release.versions:
                raise RefusedError(f"{name} was pruned during the build: choose a new --version")
            kept = release.versions[name]
            built_in, kept.renewed = gates.built_in(self._store, built, release)
            kept.objections = [
                *([] if force else built_in),
                *of_the_user,
                *(self._in_the_way(release) if publish else []),
            ]
            status: Status = "blocked" if kept.objections else "published" if publish else "kept"
            if kept.objections:
                release.describe("block", name, "; ".join(kept.objections))
            elif publish:
                release.make_live(name)
                release.newest_build = started
                release.describe("publish", name, "--force" if force else "")
            else:
                release.describe("keep", name, "--no-publish")
            release.note_build(status, name, kept.objections)
            return Outcome(status, name, built, kept.objections)

        return self._store.log.change(decide)

    def _in_the_way(self, release: Release) -> list[str]:
        """What even `force` does not override."""
        reasons = []
        if hold := release.hold:
            why = f" ({hold.reason})" if hold.reason else ""
            reasons.append(f"the store is on hold since {hold.time}, by {hold.who}{why}")
        if release.newest_build > self._claim.record:
            reasons.append("a build that started later has already been accepted")
        return reasons

    def _check_mine(self, release: Release) -> None:
        if release.building.get(self.version) != self._claim:
            raise RefusedError(f"another command took over {self.version} during this build")

    def _check_same(self, existing: Manifest, built: Manifest) -> None:
        if existing.fingerprint != built.fingerprint:
            raise RefusedError(
                f"version {existing.version} exists with other tables, and a version is never "
                "rewritten: choose a new --version"
            )
