"""Keeps a cache's copy of one store's release log in step with the bucket."""

import logging
import shutil
from collections.abc import Callable
from contextlib import suppress

from ....store import DamagedError, NotFoundError, Store
from ....store.log.record import Release
from ....store.log.release_log import ReleaseLog
from ....store.retention.foreign_files import stores_further_down
from ....store.storage.numbered import file_name
from ..restoring import RestoreDetector, went_back

log = logging.getLogger("nightkv")
_RECORDS_COPIED = 50  # enough for the status page's timeline
_POLLS_A_LOOK_BACK = 15  # to see that the known record is still there
_PROOFS = 3  # polls in a row in which the service must say that the store is gone


class LogCopy:
    def __init__(self, remote: Store, folder: str) -> None:
        self._store, self._folder = remote, folder
        self._remote, self._local = remote.log, Store(folder).log
        self._restores = RestoreDetector()
        self._polls = self._proofs = 0

    def catch_up(self, on_change: Callable[[], None], *, thorough: bool) -> None:
        """While nothing changes this is one request, however long the log is."""
        known, is_first = self._local.highest(), not self._polls
        looks_back = known and (thorough or self._polls % _POLLS_A_LOOK_BACK == 0)
        self._polls += 1
        is_rewritten = looks_back and not self._still_has(known)
        if is_rewritten or self._remote.folder.exists(file_name(known + 1)):
            self._copy(known, on_change)
        elif is_first and not known and (advice := stores_further_down(self._store.storage)):
            log.warning("%s", advice)
        else:
            self._proofs = 0

    def _still_has(self, number: int) -> bool:
        with suppress(FileNotFoundError):
            return _has(self._local, self._remote.read(number))
        return False

    def _copy(self, known: int, on_change: Callable[[], None]) -> None:
        store, remote, local = self._store, self._remote, self._local
        if not (highest := remote.highest()):  # the service has then denied the first record too
            self._proofs += 1
            if self._proofs < _PROOFS or remote.folder.exists(file_name(known)):
                raise NotFoundError(f"{store.location} seems to have been deleted")
            shutil.rmtree(self._folder, ignore_errors=True)
            return
        found, self._proofs = remote.read(highest), 0
        if known and len({remote.origin(), local.origin()} - {None}) == 2:
            shutil.rmtree(self._folder)  # the store was deleted and made anew
            known = 0
        if highest < known and not self._restores.is_to_be_followed(
            store, found, local.read(known)
        ):
            raise DamagedError(store.location, went_back(store, local.read(known)))
        self._restores.end()
        # The highest goes first, so that the follower never takes a past record for the present.
        local.folder.delete(file_name(highest))
        local.folder.create(file_name(highest), found.encode())
        for number in range(highest + 1, known + 1):
            local.folder.delete(file_name(number))
        on_change()
        recent = range(max(known, highest - _RECORDS_COPIED) + 1, highest)
        for number in recent if local.origin() else (1, *recent):
            with suppress(DamagedError, FileNotFoundError):
                local.folder.create(file_name(number), remote.read(number).encode())


def _has(local: ReleaseLog, release: Release) -> bool:
    try:
        return local.read(release.number).operation == release.operation
    except DamagedError:
        return False
