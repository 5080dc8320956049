"""A build's passage through the release log: enter, write, then publish or stand aside."""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Literal, Self

from .. import clock
from .. import manifest as manifests
from ..errors import NightkvError, RefusedError
from ..limits import check_name
from ..manifest import Manifest
from ..store import Store
from .claim import Claim
from .gates import Gates
from .record import Kept, Release
from .retention import delete, is_retired

Status = Literal["published", "unchanged", "kept", "blocked"]
NO_NEW_VERSION = "no new version"


@dataclass(frozen=True)
class Outcome:
    """`kept` was not meant to go live; `blocked` was, and `objections` say why it didn't."""

    status: Status
    version: str
    manifest: Manifest
    objections: list[str] = field(default_factory=list)


class Draft:
    """A version being written to `folder`. Unless `finish` keeps it, it is deleted on exit."""

    def __init__(self, store: Store, version: str | None = None) -> None:
        self._store = store
        self._wanted = version if version is None else check_name(version, "version")

    def __enter__(self) -> Self:
        delete(self._store, self._dead_namesake, "prune")
        self.version, self._claim = self._store.log.change(self._enter)
        self.folder = self._store.folder(self.version)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        def unfinished(release: Release) -> list[str]:
            return [self.version] * (release.building.get(self.version) == self._claim)

        # If even this fails, say on a full disk, the next prune finds a dead claim.
        with suppress(OSError, NightkvError):
            reason = f"failed: {type(error).__name__}" if error else NO_NEW_VERSION
            delete(self._store, unfinished, "discard", reason)

    def finish(
        self, built: Manifest, gates: Gates, *, publish: bool = True, force: bool = False
    ) -> Outcome:
        """Write the manifest, and publish unless a gate, a hold or a later build is in the way."""
        store = self._store
        if self._wanted not in (None, self.version):
            return self._rerun_of_finished(built, gates, publish, force)
        if unchanged := store.log.change(lambda release: self._unchanged(release, built)):
            return unchanged
        if not self.folder.create(manifests.FILE, built.encode()):
            self._check_same(store.manifest(self.version), built)
        store.snapshot(self.version).close()  # executors on other machines may have lost tables
        outcome = self._decide(built, gates, publish, force)
        if outcome.status != "unchanged":
            # What dead workers and earlier tries left. The name is ours for good by now.
            for name in set(self.folder.names()) - {
                manifests.FILE,
                *(t.file for t in built.tables),
            }:
                self.folder.delete(name)
        return outcome

    def _dead_namesake(self, release: Release) -> list[str]:
        return [n for n, claim in release.building.items() if n == self._wanted and claim.is_dead]

    def _enter(self, release: Release) -> tuple[str, Claim]:
        name = self._wanted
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

    def _rerun_of_finished(
        self, built: Manifest, gates: Gates, publish: bool, force: bool
    ) -> Outcome:
        assert self._wanted
        existing = self._store.manifest(self._wanted)
        self._check_same(existing, built)
        self._store.verify(existing.version)
        if self._store.state().state_of(existing.version) in ("live", "previous"):
            return Outcome("unchanged", existing.version, built)
        return self._decide(existing, gates, publish, force)

    def _unchanged(self, release: Release, built: Manifest) -> Outcome | None:
        self._check_mine(release)
        live = release.live
        if live is None or release.versions[live].fingerprint != built.fingerprint:
            return None
        try:
            self._store.verify(live)
        except NightkvError:
            return None  # a rebuild is how a damaged version is replaced
        release.newest_build = max(release.newest_build, self._claim.record)
        release.describe("unchanged", live, "a build gave the same tables")
        return Outcome("unchanged", live, built)

    def _decide(self, built: Manifest, gates: Gates, publish: bool, force: bool) -> Outcome:
        name, started = built.version, self._claim.record
        gated = publish and not force
        own_objections = list(gates.on_its_own(self._store, built)) if gated else []

        def decide(release: Release) -> Outcome:
            if unchanged := self._unchanged(release, built):
                return unchanged
            if name == self.version:
                del release.building[name]
                release.versions[name] = Kept.of(built, started)
            elif name not in release.versions:
                raise RefusedError(f"{name} was pruned during the build: choose a new --version")
            if not publish:
                release.describe("keep", name, "--no-publish")
                return Outcome("kept", name, built)
            objections = [*own_objections, *self._in_the_way(release)]
            if gated:
                objections += gates.beside_live(self._store, built, release)
            release.versions[name].objections = objections
            if objections:
                release.describe("block", name, "; ".join(objections))
                return Outcome("blocked", name, built, objections)
            release.make_live(name)
            release.newest_build = started
            release.describe("publish", name, "--force" if force else "")
            return Outcome("published", name, built)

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
