"""Decides which version of one store a server serves."""

import logging
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from ...store import NightkvError, Store
from ...store.releases.log import file_name
from ...store.releases.record import Release
from .check import Check

if TYPE_CHECKING:
    from .mirror import Mirror

log = logging.getLogger("nightkv")


class FollowedStore:
    def __init__(self, store: Store, mirror: "Mirror | None", wake: Callable[[], None]) -> None:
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
        self._release = self._swaps = self._failures = 0

    @property
    def exists(self) -> bool:
        return self._highest > 0

    @property
    def loading(self) -> bool:
        return self._version is None and any(not check.done for check in self._checks.values())

    def step(self, *, thorough: bool) -> bool:
        """Catch up. Unless `thorough`, only if there is a new record; say whether anything ran."""
        if not thorough and not self.store.log.folder.exists(file_name(self._highest + 1)):
            return False
        self._read_log()
        self._choose()
        return True

    def posting(self) -> dict[str, Any]:
        """What the workers need to know."""
        state = self.state
        published = (
            name for name in state.published if state.versions[name].release <= self._release
        )
        return {
            "origin": self._origin,
            "version": self._version,
            "release": self._release,
            "pinnable": [name for name in published if self._may_be_pinned(name)],
            "error": self._log_error or self._load_error,
            "swaps": self._swaps,
            "load_failures": self._failures
            + sum(check.failures for check in self._checks.values()),
            "state": state.summary(),
        }

    def _read_log(self) -> None:
        releases = self.store.log
        try:
            highest = releases.highest()
            if self._origin and releases.origin() not in (self._origin, None):
                self._reset()  # the store was deleted and made anew
            self._highest = max(self._highest, highest)
            if highest < self._highest:
                raise NightkvError(f"{releases.folder.locate(file_name(self._highest))} is missing")
            if highest:  # also if the number is known: the log may have been put back and redone
                self.state = releases.read(highest)
                self._origin = self._origin or releases.origin()
            self._log_error = None
        except (NightkvError, OSError) as error:
            self._log_error = self._reported(str(error), self._log_error)

    def _choose(self) -> None:
        state = self.state
        # A server that has nothing yet falls back, as it would have kept the older version.
        for name in state.published[: 1 if self._version else None]:
            if name != self._version:
                check = self._check(name)
                if check.error and name == state.live:
                    self._load_error = self._reported(
                        f"{name} was not loaded: {check.error}", self._load_error
                    )
                if not check.done and not check.error:
                    break
                if check.error:
                    continue
                self._swaps += self._version is not None
                log.info("%s: serving %s", self.store.name, name)
            self._version, self._release = name, max(self._release, state.versions[name].release)
            if name == state.live:
                self._load_error = None
            break
        if self._version == state.live and state.fallback:
            self._check(state.fallback[-1])  # so that a rollback has nothing to wait for
        self._forget_all_but({self._version, *state.published[: 2 if self._version else None]})

    def _check(self, version: str) -> Check:
        if version in self._checks:
            self._checks[version].renew()
        else:
            load: Callable[[], object] = partial(self.store.verify, version, warm=True)
            if self._mirror:
                load = partial(self._mirror.load, self.store, version)
            self._checks[version] = Check(self.store, version, load, self._wake)
        return self._checks[version]

    def _forget_all_but(self, needed: set[str | None]) -> None:
        for name in [
            name for name, check in self._checks.items() if name not in needed and check.done
        ]:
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
