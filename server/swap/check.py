"""Verifies one version in the background, and again whenever its files change.

If it fits in memory, that also warms it. If not, it must not push out what is being served.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ...store import DamagedError, NightkvError, NotFoundError, Store
from ...store.version import manifest
from .stamps import Stamps, stamps_of
lazy from .mirror.mirror import Mirror

_FIRST_RETRY, _LAST_RETRY = 1.0, 120.0


class Check:
    """Once `done`, `error` is None if the version may be served."""

    def __init__(
        self,
        store: Store,
        version: str,
        fingerprint: str,
        mirror: Mirror | None,
        on_done: Callable[[], None],
        fits: Callable[[], bool],
    ) -> None:
        self.fits = fits  # in memory, beside what else is served
        self.is_warm = False
        self.fingerprint = fingerprint
        self.done = False
        self.error: str | None = None
        self.is_damaged = False  # as opposed to out of reach for now
        self.failures = 0
        self.needs: list[str] = []
        self.clean_of = 0
        self._store, self._version, self._mirror, self._on_done = store, version, mirror, on_done
        self._stamps: Stamps = {}
        self._retry_at = 0.0
        self._start()

    def renew(self, *, is_requested: bool = False) -> None:
        """Check again on request, if the files have changed, or if a failure may have passed."""
        is_due = time.monotonic() > self._retry_at if self.error else is_requested
        with suppress(OSError):
            if self.done and (is_due or self._look() != self._stamps):
                self._start()

    def _start(self) -> None:
        self.done = False
        threading.Thread(target=self._run, name="nightkv-check", daemon=True).start()

    def _run(self) -> None:
        try:
            self._verify()
            self.error, self.is_damaged = None, False
        except Exception as error:  # whatever it is, another version serves and the status tells
            self.error = str(error) if isinstance(error, NightkvError | OSError) else repr(error)
            self.is_damaged |= isinstance(error, DamagedError | NotFoundError)
            self._retry_at = time.monotonic() + min(
                _LAST_RETRY, _FIRST_RETRY * 2 ** min(self.failures, 9)
            )
            self.failures += 1
        self.done = True
        self._on_done()

    def _verify(self) -> None:
        store, version, fits = self._store, self._version, self.fits()
        try:
            if self._mirror:
                self._mirror.fetch(store, version, self.fingerprint, stays_cached=fits)
        finally:
            self._stamps = self._look()  # first, so that a change during the check brings another
        try:
            verified = store.verify(version, stays_cached=fits)
            self.clean_of = verified.clean_of
            self.needs = verified.needs
            if verified.fingerprint != self.fingerprint:
                file = store.folder(version).locate(manifest.FILE)
                raise DamagedError(file, "it lists other tables than the release log does")
        except DamagedError as error:
            if self._mirror:
                self._mirror.discard(store, version, error.file)
            raise
        if fits:
            for table in verified.all_tables:
                store.folder(version).warm(table.file)
        self.is_warm = fits

    def _look(self) -> Stamps:
        return stamps_of(self._store.folder(self._version).location)
