"""Decides which version of one store a server serves."""

import logging
from collections.abc import Callable
from typing import Any

from ...store import NightkvError, Store
from ...store.releases.log import file_name
from ...store.releases.record import Release
from .check import Check
from .restoring import Regression, went_back
lazy from .mirror import Mirror

log = logging.getLogger("nightkv")


class StoreLoader:
    def __init__(self, store: Store, mirror: Mirror | None, wake: Callable[[], None]) -> None:
        self.store = store
        self._mirror, self._wake = mirror, wake
        self._reset()

    def _reset(self) -> None:
        self.state = Release()
        self._origin: str | None = None
        self._highest = 0
        self._log_error: str | None = None
        self._load_error: str | None = None
        self._checks: dict[str, Check] = {}
        self._version: str | None = None
        self._fingerprint: str | None = None
        self._regression = Regression()
        self._release = self._swaps = self._failures = 0

    @property
    def exists(self) -> bool:
        return self._highest > 0

    @property
    def loading(self) -> bool:
        return self._version is None and any(not check.done for check in self._checks.values())

    @property
    def hide_from(self) -> set[str]:
        """The stores that its versions need beside them."""
        return {check.hide_from for check in self._checks.values() if check.hide_from}

    def step(self, *, thorough: bool) -> bool:
        """Catch up. Unless `thorough`, only if there is a new record; say whether anything ran."""
        if not thorough and not self.store.log.folder.exists(file_name(self._highest + 1)):
            return False
        self._read_log()
        self._choose()
        return True

    def doubt(self, version: str) -> None:
        """A worker has met damage, which need not show in the files' stamps."""
        if version in self.state.published:
            self._check(version).renew(doubted=True)

    def announced(self) -> dict[str, Any]:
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
            "error": self._log_error or self._load_error,
            "rollback_error": target and target.error,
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
            self._regression.end()
            if highest:  # also if the number is known: the log may have been put back and redone
                self._highest = highest
                self.state = releases.read(highest)
                self._origin = self._origin or releases.origin()
            self._log_error = None
        except (NightkvError, OSError) as error:
            self._log_error = self._reported(str(error), self._log_error)

    def _may_go_back(self, highest: int) -> bool:
        return highest > 0 and (
            self._mirror is not None  # which has made this decision
            or self._regression.is_to_be_followed(
                self.store, self.store.log.read(highest), self.state
            )
        )

    def _choose(self) -> None:
        """Serve the best published version that is sound. Without one, the present one stays."""
        state, looked_at, fault = self.state, set[str](), None
        for name in state.published:
            check = self._check(name)
            looked_at.add(name)
            is_served = (name, check.fingerprint) == (self._version, self._fingerprint)
            if check.error:
                fault = fault or f"{name} failed its check: {check.error}"
            if check.is_damaged if is_served else check.error:
                continue
            if is_served or check.done:
                self._serve(name, check)
            break
        if fault and self._version not in (None, state.live):
            fault += f". {self._version} is served instead"
        if fault or self._version == state.live:
            self._load_error = fault and self._reported(fault, self._load_error)
        if self._version == state.live and state.rollback_target:
            self._check(state.rollback_target)  # so that a rollback has nothing to wait for
        self._forget_all_but({self._version, state.rollback_target, *looked_at})

    def _serve(self, version: str, check: Check) -> None:
        if version != self._version:
            self._swaps += self._version is not None
            log.info("%s: serving %s", self.store.name, version)
        self._version, self._fingerprint = version, check.fingerprint
        self._release = max(self._release, self.state.versions[version].release)

    def _check(self, version: str) -> Check:
        fingerprint = self.state.versions[version].fingerprint
        if (check := self._checks.get(version)) and check.fingerprint == fingerprint:
            check.renew()
        else:
            check = Check(self.store, version, fingerprint, self._mirror, self._wake)
            self._checks[version] = check
        return check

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
        return not check.error and (check.done or self._mirror is None)

    def _reported(self, error: str, previous: str | None) -> str:
        if error != previous:
            log.error("%s: %s", self.store.name, error)
        return error
