"""A build's passage through the release log, up to the point where its tables are written."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import Self

from .. import clock
from ..errors import NightkvError, RefusedError
from ..gates.change_sets import Base
from ..gates.gates import Gates, JobGates
from ..limits import check_name
from ..log.claim import Claim
from ..log.record import Build, Release
from ..retention.foreign_files import check_may_become_store
from ..retention.pruning import delete, is_retired, unlisted
from ..store import Store
from ..version.manifest import Manifest
from .outcome import Outcome
from .turns import ChangeSet, applied_to
from .verdict import Entry, Verdict
lazy from ..erasure.cleaning import clean

LIVE = "live"


@dataclass(frozen=True)
class Onto:
    """Says that a build's rows are changes."""

    version: str  # or LIVE
    paths: str
    has_paths: bool  # false for a pipe or a frame, unless `paths` has its version's name
    accepts_repeat: bool
    checksum: str | None = None  # if that is known from the start


class _NameInUse(Exception):
    """By a process that has died since the last look."""


class Draft:
    """A version being written to `folder`. Unless `finish` keeps it, it is deleted on exit.

    One that `is_behind` can be entered again, and keeps its place among the builds.
    """

    def __init__(
        self,
        store: Store,
        version: str | None = None,
        *,
        onto: Onto | None = None,
        nightly: bool = True,
    ) -> None:
        """Unless it is `nightly`, its failure is not the store's."""
        self._store = store
        self._wanted = version if version is None else check_name(version, "version")
        self._onto = onto
        self._is_nightly = nightly
        self._started = 0
        self._change_set: ChangeSet | None = None
        self._refusal: RefusedError | None = None  # for a change set, raised once it is owed

    def __enter__(self) -> Self:
        check_may_become_store(self._store)
        while True:
            delete(self._store, self._left_over, "prune")
            with suppress(_NameInUse):
                self.version, self._claim, self._change_set = self._store.log.change(self._enter)
                break
        self._started = self._started or self._claim.record
        self._store.log.set_room_aside()
        self.folder = self._store.folder(self.version)
        self.forgotten = self._claim.forgotten  # the list whose IDs the build must leave out
        self._clean_of = self.forgotten
        self._applied: dict[str, float] = {}
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        reason = f"failed: {type(error).__name__}" if error else "no new version"

        def unfinished(release: Release) -> list[str]:
            if release.building.get(self.version) != self._claim:
                wrote_on = error and self.version in unlisted(self._store, release)
                return [self.version] if wrote_on else []  # after it was ousted
            if error and self._is_nightly and release.forgotten == self.forgotten:
                failure = type(error).__name__
                release.last_build = Build("failed", self.version, release.time, error=failure)
            return [self.version]

        # If even this fails, the next prune finds a dead claim.
        with suppress(OSError, NightkvError):
            delete(self._store, unfinished, "discard", reason)

    @property
    def is_behind(self) -> bool:
        """Whether the list of forgotten IDs has changed since it was entered."""
        return self._store.state().forgotten != self.forgotten

    def check_mine(self) -> None:
        release = self._store.state()
        self._entry().check_mine(release)
        if release.forgotten != self.forgotten:
            raise RefusedError("`nightkv forget` ended this build: run it again")

    def base_for(self, checksum: str) -> Base:
        """Note what a change set's input holds, and give the version that it is to change."""

        def decide(release: Release) -> tuple[ChangeSet, Release]:
            assert self._change_set
            change_set = self._identified(release, self._change_set, checksum)
            if change_set != self._change_set:
                release.describe("read", self.version, f"checksum {checksum}")
            return change_set, release

        self._change_set, release = self._store.log.change(decide)
        if self._refusal:
            raise self._refusal
        self._check_base(release, checksum)
        live = str(release.live)
        if live in release.behind:
            clean(self._store, only=live)
            release = self._store.state()
            live = release.name_of(live)
        manifest = self._store.manifest(live)
        if live not in release.versions:
            raise RefusedError(f"{live} was pruned during the build: run it again")
        self._applied = applied_to(release, manifest)
        self._clean_of = min(self.forgotten, release.versions[live].clean_of)
        return Base(self._store.folder(live), manifest)

    def finish(
        self,
        built: Manifest,
        gates: Gates,
        of_the_job: JobGates | None = None,
        *,
        publish: bool = True,
        force: bool = False,
    ) -> Outcome:
        """Write the manifest, and publish unless a gate, a hold or another build is in the way."""
        self.check_mine()
        built = replace(built, clean_of=self._clean_of, applied=self._applied)
        return Verdict(self._store, self._entry(), built, gates, of_the_job, publish, force).reach()

    def _entry(self) -> Entry:
        return Entry(self.version, self._wanted, self._claim, self._started, self._change_set)

    def _left_over(self, release: Release) -> list[str]:
        """What an earlier try left under the wanted name."""
        name = self._wanted or ""
        if claim := release.building.get(name):
            return [] if claim.is_running else [name]
        if claim := release.deleting.get(name):
            return [name] if claim.is_dead else []
        return []

    def _enter(self, release: Release) -> tuple[str, Claim, ChangeSet | None]:
        name = self._wanted and release.name_of(self._wanted)
        self._refusal = self._why_not(release, name) if name else None
        if self._refusal and not self._onto:
            raise self._refusal
        if name is None or name in release.versions or self._refusal:
            # A finished version is never written to. Its rerun is built aside, then compared.
            name = self._fresh_name(release)
        change_set = self._change_set
        if self._onto and not change_set:
            onto = self._onto
            is_known = self._is_onto_live or release.name_of(onto.version) in release.versions
            awaits = None if is_known else onto.version
            change_set = ChangeSet.start(release, onto.paths, awaits, may_be_retry=onto.has_paths)
            if onto.checksum:
                change_set = self._identified(release, change_set, onto.checksum)
        release.building[name] = release.new_claim()
        release.describe("begin", name, " ".join(change_set.notes([])) if change_set else "")
        return name, release.building[name], change_set

    def _why_not(self, release: Release, name: str) -> RefusedError | None:
        if is_retired(self._store, release, name):
            return RefusedError(f"{name} named a version that was pruned: choose a new --version")
        if self._left_over(release):
            raise _NameInUse
        if claim := release.building.get(name):
            return RefusedError(f"process {claim.pid} is building {name}: let it finish, or end it")
        if name in release.deleting:
            return RefusedError(f"the remains of {name} are being deleted: try again in a moment")
        return None

    def _fresh_name(self, release: Release) -> str:
        stem = clock.stamp().replace("-", "").replace(":", "")
        taken = release.versions | release.building | release.deleting
        names = (f"{stem}-{n}" if n > 1 else stem for n in count(1))
        return next(n for n in names if n not in taken and not is_retired(self._store, release, n))

    def _identified(self, release: Release, change_set: ChangeSet, checksum: str) -> ChangeSet:
        assert self._onto
        if change_set.delivery.checksum:
            if change_set.delivery.checksum != checksum:
                raise RefusedError(f"{self._onto.paths} changed during the build")
            return change_set
        if release.live is None:
            raise RefusedError("no version is live, so there is nothing to change")
        change_set = change_set.identified(release, checksum, self._store.manifest(release.live))
        if self._is_retry(release, checksum):
            change_set = change_set.as_retry(release)
        is_named = not self._is_onto_live and release.name_of(self._onto.version) == release.live
        if change_set.repeats and self._onto.accepts_repeat and (is_named or self._is_onto_live):
            change_set = change_set.repeated_on_purpose(release)
        if is_named and not self._refusal:
            change_set = change_set.next_in_line(release)
        return change_set

    @property
    def _is_onto_live(self) -> bool:
        return self._onto is not None and self._onto.version == LIVE

    def _is_retry(self, release: Release, checksum: str) -> bool:
        """Whether this input, onto the same version by name, is the last that the live one got."""
        if not (self._onto and release.live) or self._is_onto_live:
            return False
        named, live = release.name_of(self._onto.version), release.versions[release.live]
        if named == release.live:
            return live.absorbed == checksum
        return live.checksum == checksum and release.name_of(live.onto or "") == named

    def _check_base(self, release: Release, checksum: str) -> None:
        assert self._onto
        is_live = self._is_onto_live or release.name_of(self._onto.version) == release.live
        if not (release.live and (is_live or self._is_retry(release, checksum))):
            raise RefusedError(
                f"these changes follow {self._onto.version}, and the live version is {release.live}"
            )
