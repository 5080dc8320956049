"""Decides which version of one store a server serves."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ...store import Manifest, NightkvError, Store
from ...store.log.record import Release
from ...store.machine import page_cache_limit
from ...store.storage.numbered import file_name
from .announcements import Announcement, Fault, FaultKind
from .check import Check
from .restoring import RestoreDetector, went_back
from .stamps import stamp_of
lazy from .mirror.mirror import Mirror

log = logging.getLogger("nightkv")
_SMALL_SHARE, _MOST_SHARE = 0.1, 0.8  # of memory


class StoreLoader:
    def __init__(
        self,
        store: Store,
        mirror: Mirror | None,
        wake: Callable[[], None],
        all_served_bytes: Callable[[], int],
    ) -> None:
        self.store = store
        self._all_served_bytes = all_served_bytes
        self._mirror, self._wake = mirror, wake
        self._is_due = True
        self._reset()

    def _reset(self) -> None:
        self.state = Release()
        self._origin: str | None = None
        self._highest = 0
        self._log_stamp: object = None
        self._log_fault: Fault | None = None
        self._load_fault: Fault | None = None
        self.is_loading = False  # the version that it should serve is being fetched or checked
        self._checks: dict[str, Check] = {}
        self._version: str | None = None
        self._fingerprint: str | None = None
        self._restores = RestoreDetector()
        self._release = self._swaps = self._failures = 0

    @property
    def exists(self) -> bool:
        return self._highest > 0

    @property
    def served_bytes(self) -> int:
        return self._size_of(self._version)

    @property
    def log_error(self) -> str | None:
        return self._log_fault["text"] if self._log_fault else None

    @property
    def needs(self) -> set[str]:
        """The stores that its versions need beside them."""
        return {name for check in self._checks.values() for name in check.needs}

    def step(self, *, thorough: bool) -> bool:
        """Catch up. Unless `thorough`, only if there is a new record; say whether anything ran."""
        has_news = self.store.log.folder.exists(file_name(self._highest + 1))
        if not (thorough or has_news or self._is_due):
            return False
        self._is_due = False
        stamp = self._stamp_of_log()
        if has_news or self._log_fault or stamp != self._log_stamp:
            self._read_log()
            self._log_stamp = stamp
        self._choose()
        return True

    def request_recheck(self, version: str) -> None:
        """A worker has met damage, which need not show in the files' stamps."""
        if version in self.state.published:
            self._check(version).renew(is_requested=True)
            self._is_due = True

    def announced(self) -> Announcement:
        """What the workers need to know."""
        state, target = self.state, self._checks.get(self.state.rollback_target or "")
        published = (
            name for name in state.published if state.versions[name].release <= self._release
        )
        return {
            "origin": self._origin,
            "version": self._version,
            "fingerprint": self._fingerprint,
            "release": self._release,
            "pinnable": [name for name in published if self._may_be_pinned(name)],
            "fault": self._log_fault or self._load_fault,
            "rollback_error": target.error if target else None,
            "swaps": self._swaps,
            "load_failures": self._failures
            + sum(check.failures for check in self._checks.values()),
            "state": state.summary(),
            "builds": [
                {"version": name, "time": claim.time, "is_dead": claim.is_dead}
                for name, claim in state.building.items()
                if not claim.is_forgetting
            ],
        }

    def _read_log(self) -> None:
        releases = self.store.log
        try:
            highest = releases.highest()
            if self._origin and releases.origin() not in (self._origin, None):
                self._reset()  # the store was deleted and made anew
            if highest < self.state.number and not self._may_go_back(highest):
                raise NightkvError(went_back(self.store, self.state))
            self._restores.end()
            if highest:  # also if the number is known: the log may have been put back and redone
                self._highest = highest
                self.state = releases.read(highest)
                self._origin = self._origin or releases.origin()
            self._log_fault = None
        except (NightkvError, OSError) as error:
            self._log_fault = self._reported("log", str(error), self._log_fault)

    def _stamp_of_log(self) -> object:
        folder = self.store.log.folder
        return stamp_of(folder.location), stamp_of(folder.locate(file_name(self._highest)))

    def _may_go_back(self, highest: int) -> bool:
        return highest > 0 and (
            self._mirror is not None  # which has made this decision
            or self._restores.is_to_be_followed(
                self.store, self.store.log.read(highest), self.state
            )
        )

    def _choose(self) -> None:
        """Serve the best published version that is sound. Until there is one, the present stays."""
        state, looked_at, fault = self.state, set[str](), None
        candidates = {name: state.versions[name].fingerprint for name in state.published}
        cached = self._cached() if self._version is None else {}
        self.is_loading = False
        for name, fingerprint in (candidates | cached).items():
            if self.is_loading and name not in cached:
                continue
            check = self._check(name, fingerprint)
            looked_at.add(name)
            is_served = (name, check.fingerprint) == (self._version, self._fingerprint)
            if check.error:
                fault = fault or f"{name} failed its check: {check.error}"
            if check.is_damaged if is_served else check.error:
                continue
            if is_served or check.done:
                self._serve(name, check)
                break
            was_loading, self.is_loading = self.is_loading, True
            if was_loading:
                break
        else:
            if fault and not self.is_loading:
                self._stop_serving_if_unwanted()
        if fault and self._version not in (None, state.live):
            fault += f". {self._version} is served instead"
        if fault:
            self._load_fault = self._reported("check", fault, self._load_fault)
        elif self._version == state.live:
            self._load_fault = None
        if self._version == state.live and state.rollback_target:
            self._check(state.rollback_target)  # so that a rollback has nothing to wait for
        self._forget_all_but({self._version, state.rollback_target, *looked_at, *cached})

    def _cached(self) -> dict[str, str]:
        """The fingerprints of the versions from before a restart that may serve meanwhile."""
        if not (self._mirror and self.state.live):
            return {}
        found: list[Manifest] = []
        for name in (self.store.storage / "versions").names():
            with suppress(NightkvError):
                found.append(self.store.manifest(name))
        found.sort(key=lambda manifest: manifest.created, reverse=True)
        published = {name: self.state.versions[name].fingerprint for name in self.state.published}
        return {
            each.version: each.fingerprint
            for each in found
            if published.get(each.version) == each.fingerprint
            or self._is_only_pruned(each.version, each.clean_of)
        }

    def _is_only_pruned(self, version: str, clean_of: int) -> bool:
        """As opposed to withdrawn, or behind the list of forgotten IDs."""
        state = self.state
        is_known = state.name_of(version) in state.versions or version in state.withdrawn
        return not is_known and clean_of >= state.forgotten

    def _stop_serving_if_unwanted(self) -> None:
        """Errors are better than answers that were rolled back, or that were to be erased."""
        version = self._version
        if version is None or version in self.state.published:
            return
        if not self._is_only_pruned(version, self._checks[version].clean_of):
            self._version = self._fingerprint = None

    def _serve(self, version: str, check: Check) -> None:
        is_new = version != self._version
        if is_new:
            self._swaps += self._version is not None
            log.info("%s: serving %s", self.store.name, version)
        self._version, self._fingerprint = version, check.fingerprint
        if is_new and not check.is_warm and check.fits():  # now that the old one may go
            check.renew(is_requested=True)
        if kept := self.state.versions.get(version):
            self._release = max(self._release, kept.release)

    def _check(self, version: str, fingerprint: str | None = None) -> Check:
        fingerprint = fingerprint or self.state.versions[version].fingerprint
        if (check := self._checks.get(version)) and check.fingerprint == fingerprint:
            check.renew()
        else:
            fits = partial(self._fits, version)
            check = Check(self.store, version, fingerprint, self._mirror, self._on_checked, fits)
            self._checks[version] = check
        return check

    def _fits(self, version: str) -> bool:
        """In memory. A small version always does, lest one huge store leave all others cold."""
        size, memory = self._size_of(version), page_cache_limit()
        together = self._all_served_bytes() + (0 if version == self._version else size)
        return size <= _SMALL_SHARE * memory or together <= _MOST_SHARE * memory

    def _size_of(self, version: str | None) -> int:
        kept = self.state.versions.get(version or "")
        return kept.size if kept else 0

    def _on_checked(self) -> None:
        self._is_due = True
        self._wake()

    def _forget_all_but(self, needed: set[str | None]) -> None:
        for name, check in list(self._checks.items()):
            is_known_bad = check.is_damaged and name in self.state.published  # so not pinnable
            if name not in needed and check.done and (self._mirror or not is_known_bad):
                self._failures += self._checks.pop(name).failures
        if self._mirror and self.state.number:
            self._mirror.evict(self.store, {*needed, *self._checks})

    def _may_be_pinned(self, version: str) -> bool:
        check = self._checks.get(version)
        if check is None:
            return self._mirror is None  # a cache holds only the versions that it checks
        is_here = check.done or self._mirror is None or version == self._version
        return is_here and not check.error

    def _reported(self, kind: FaultKind, text: str, previous: Fault | None) -> Fault:
        fault = Fault(kind=kind, text=text)
        if fault != previous:
            log.error("%s: %s", self.store.name, text)
        return fault
