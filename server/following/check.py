"""Verifies and warms one version, in the background."""

import os
import threading
import time
from collections.abc import Callable

from ...store import NightkvError, Store

_FIRST_RETRY, _LAST_RETRY = 1.0, 120.0


class Check:
    """Once `done`, `error` is None if the version may be served."""

    def __init__(
        self, store: Store, version: str, load: Callable[[], object], on_done: Callable[[], None]
    ) -> None:
        self.done = False
        self.error: str | None = None
        self.failures = 0
        self._folder = store.folder(version).location
        self._load, self._on_done = load, on_done
        self._files: object = None
        self._retry_at = 0.0
        self._start()

    def renew(self) -> None:
        """Check again if the files have changed, or if a failure may have passed."""
        if self.done and (
            self._look() != self._files or (self.error and time.monotonic() > self._retry_at)
        ):
            self._start()

    def _start(self) -> None:
        self.done = False
        threading.Thread(target=self._run, name="nightkv-check", daemon=True).start()

    def _run(self) -> None:
        try:
            self._load()
            self.error = None
        except Exception as error:  # whatever it is, the old version serves on and the status tells
            self.error = str(error) if isinstance(error, NightkvError | OSError) else repr(error)
            self._retry_at = time.monotonic() + min(
                _LAST_RETRY, _FIRST_RETRY * 2 ** min(self.failures, 9)
            )
            self.failures += 1
        self._files = self._look()
        self.done = True
        self._on_done()

    def _look(self) -> object:
        try:
            with os.scandir(self._folder) as entries:
                files = {entry.name: entry.stat() for entry in entries if entry.name[0] != "."}
        except OSError:
            return None
        return {name: (file.st_ino, file.st_size, file.st_mtime_ns) for name, file in files.items()}
