"""Decides what becomes of a finished build: it is published, unchanged, kept or blocked."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from ..erasure.quotes import without_quotes
from ..errors import NightkvError, RefusedError
from ..gates.change_sets import change_set_objections
from ..gates.gates import Gates, JobGates
from ..log import deliveries, rules
from ..log.claim import Claim
from ..log.objections import HOLD, Gate, Objection
from ..log.record import KeptVersion, Release
from ..store import Store
from ..version.manifest import Manifest
from .commands import change_once_clean
from .outcome import Outcome, Status
from .turns import ChangeSet, Turn, WholeLoad


class Entry(NamedTuple):
    """A build, as the release log knows it."""

    version: str  # the folder that it writes
    wanted: str | None  # the name that it was given, which an earlier run's version may have
    claim: Claim
    started: int  # the record of its first try
    change_set: ChangeSet | None

    @property
    def is_rerun(self) -> bool:
        return self.wanted not in (None, self.version)

    def check_mine(self, release: Release) -> None:
        if release.building.get(self.version) != self.claim:
            raise RefusedError(f"another command took over {self.version} during this build")


class Verdict:
    def __init__(
        self,
        store: Store,
        entry: Entry,
        built: Manifest,
        gates: Gates,
        of_the_job: JobGates | None,
        publish: bool,
        force: bool,
    ) -> None:
        self._store = store
        self._entry = entry
        self._built = built
        self._gates = gates
        self._of_the_job = of_the_job
        self._publish = publish
        self._passes = set(Gate) if force else set(gates.accept)
        self._is_sound = cache(self._verifies)

    def reach(self) -> Outcome:
        store, built = self._store, self._built
        folder = store.folder(built.version)
        if not without_quotes(built).save(folder):
            _check_same(store.manifest(built.version), built.fingerprint, built.version)
        store.snapshot(built.version).close()  # executors elsewhere may have lost tables
        holder = self._identical_version(store.state()) or built.version
        own = list(self._gates.of_the_user(store, built, holder))
        if built.onto:
            base = store.manifest(store.name_of(built.onto))
            own += change_set_objections(built, base, self._gates.least_overlap)
        outcome = change_once_clean(store, lambda release: self._decide(release, own))
        if outcome.version == built.version and outcome.is_kept:
            # What dead workers left. The name is ours for good by now.
            for name in set(folder.names()) - set(built.files):
                folder.delete(name)
        return outcome

    def _decide(self, release: Release, own: list[Objection]) -> Outcome:
        """`own` has the objections that no other command can change."""
        self._entry.check_mine(release)
        owed = release.debts
        turn = self._turn(release, own)
        version = KeptVersion.of(self._built, self._entry.started)
        turn.describe(release, version)
        if identical := self._identical_version(release):
            outcome = self._as_unchanged(release, identical, version, turn, own)
        else:
            outcome = self._as_new(release, version, turn, own)
        release.note_build(outcome.status, outcome.version, outcome.blocked_by)
        settled = [debt for debt in owed if debt not in release.debts and debt != turn.delivery]
        return replace(outcome, owed=release.debts, notes=turn.notes(settled))

    def _turn(self, release: Release, own: list[Objection]) -> Turn:
        built, change_set = self._built, self._entry.change_set
        if change_set is None:
            return WholeLoad.of(release, built, self._entry.started)
        has_lost_rows = any(objection.gate == Gate.SKIPPED_ROWS for objection in own)
        if built.changes and not (built.changes.rows or has_lost_rows):
            return change_set.without_rows(release)
        return change_set.as_of(release)

    def _as_unchanged(
        self,
        release: Release,
        identical: str,
        version: KeptVersion,
        turn: Turn,
        own: list[Objection],
    ) -> Outcome:
        """No version is made, but the live one counts as having this input from now on."""
        known, is_live = release.versions[identical], identical == release.live
        is_news = is_live and turn.is_news_to(known)
        of_order = turn.out_of_order(release, version)
        if not is_news:  # then it does not matter what has become of its base
            of_order = [objection for objection in of_order if objection.gate == Gate.REPEAT]
        outcome = self._judged("unchanged", identical, [*of_order, *own])
        if is_live and not outcome.blocked_by:
            self._give_up_debts(release, version if is_news else known)
            known.absorbed = version.absorbed or known.absorbed
        if is_news and not outcome.blocked_by:
            known.whole, known.change_sets = version.whole, version.change_sets
            known.place = version.place
            release.newest_build = max(release.newest_build, self._entry.started)
            turn.enter(release, is_staged=False)
        reasons = ["a build gave the same tables", *outcome.objections]
        release.describe("unchanged", identical, "; ".join(reasons))
        return replace(outcome, is_unchanged=True)

    def _as_new(
        self,
        release: Release,
        version: KeptVersion,
        turn: Turn,
        own: list[Objection],
    ) -> Outcome:
        built_in, version.renewed = self._gates.built_in(
            self._store, self._built, release, self._of_the_job
        )
        of_order = turn.out_of_order(release, version)
        found = [*of_order, *built_in, *own]
        if self._publish:
            found += [*_held(release), *turn.overtaken(release)]
        name = release.name_of(self._entry.wanted or self._entry.version)
        outcome = self._judged("published" if self._publish else "kept", name, found)
        if any(objection in outcome.blocked_by for objection in of_order):
            release.describe("block", name, "; ".join(outcome.objections))
            return replace(outcome, is_kept=False)
        version.objections, version.absorbed = outcome.blocked_by, None
        self._take_in(release, name, version)
        turn.enter(release, is_staged=outcome.status == "kept")
        if outcome.blocked_by:
            release.describe("block", name, "; ".join(outcome.objections))
            return outcome
        self._give_up_debts(release, version)
        accepted = [f"--accept {gate}" for gate in dict.fromkeys(o.gate for o in outcome.accepted)]
        if self._publish:
            release.make_live(name)
            release.newest_build = max(release.newest_build, self._entry.started)
            release.describe("publish", name, " ".join(accepted))
        else:
            release.describe("keep", name, " ".join(["--no-publish", *accepted]))
        return outcome

    def _judged(self, status: Status, name: str, found: list[Objection]) -> Outcome:
        accepted = [objection for objection in found if objection.gate in self._passes]
        blocked_by = [objection for objection in found if objection not in accepted]
        return Outcome("blocked" if blocked_by else status, name, self._built, blocked_by, accepted)

    def _identical_version(self, release: Release) -> str | None:
        """The published version that has the same tables, if the build is to make no other."""
        entry, names = self._entry, []
        if entry.wanted is None or (entry.is_rerun and entry.change_set):
            names = release.published[:1]
        elif entry.is_rerun:
            names = [name for name in release.published if name == release.name_of(entry.wanted)]
        equal = (n for n in names if release.versions[n].fingerprint == self._built.fingerprint)
        return next(filter(self._is_sound, equal), None)  # a rebuild replaces one that is damaged

    def _take_in(self, release: Release, name: str, version: KeptVersion) -> None:
        if not self._entry.is_rerun:
            del release.building[name]
        elif known := release.versions.get(name):
            _check_same(known, self._built.fingerprint, name)
            self._store.verify(name)
            version.created, version.started = known.created, known.started
            version.release, version.former_names = known.release, known.former_names
            version.clean_of, version.is_unchecked = known.clean_of, known.is_unchecked
        else:
            raise RefusedError(f"{name} was pruned during the build: choose a new --version")
        release.versions[name] = version

    def _give_up_debts(self, release: Release, version: KeptVersion) -> None:
        """`--accept owed` gives up all that were there, and `--force` those that are in the way."""
        if Gate.OWED in self._gates.accept:
            lacked = release.lacked_by(version)
            deliveries.drop(release, [debt for debt in lacked if debt.id < self._entry.started])
        if Gate.OWED in self._passes:
            deliveries.drop(release, rules.owed_before(release, version))

    def _verifies(self, version: str) -> bool:
        with suppress(NightkvError, FileNotFoundError):
            self._store.verify(version)
            return True
        return False


def _held(release: Release) -> list[Objection]:
    if not (hold := release.hold):
        return []
    why = f" ({hold.reason})" if hold.reason else ""
    return [Objection(HOLD, f"the store is on hold since {hold.time}, by {hold.who}{why}")]


def _check_same(existing: Manifest | KeptVersion, fingerprint: str, name: str) -> None:
    if existing.fingerprint != fingerprint:
        raise RefusedError(
            f"version {name} exists with other tables, and a version is never rewritten: "
            "choose a new --version"
        )
