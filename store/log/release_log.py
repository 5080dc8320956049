"""The release log: numbered records, each created only if its number is free.

That is the only coordination between commands. One that loses a race for a number reads the
winner's record and decides again. No record is written unless it passes the `rules`.
"""

import getpass
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import partial

from .. import clock
from ..errors import DamagedError, NightkvError
from ..storage import Storage
from ..storage.numbered import file_name, highest_in, numbers_in
from .record import Release
lazy from . import deliveries, rules
lazy from .upgrade import upgrade

_SPARES, _SPARE_SIZE = 8, 32 << 10  # records for a few rollbacks and prunes on a full disk


class ReleaseLog:
    def __init__(self, store: Storage) -> None:
        self._store = store
        self.folder = store / "releases"
        self._reserve = store / ".reserve"

    def set_room_aside(self) -> None:
        with suppress(OSError):
            self._reserve.reserve(_SPARES, _SPARE_SIZE)

    def numbers(self) -> list[int]:
        return numbers_in(self.folder)

    def highest(self) -> int:
        return highest_in(self.folder)

    def read(self, number: int) -> Release:
        name = file_name(number)
        return Release.decode(self.folder.read(name), self.folder.locate(name), number)

    def latest(self) -> Release:
        """The highest record. A damaged one is never skipped: it may have withdrawn a version."""
        highest = self.highest()
        try:
            return self.read(highest) if highest else Release()
        except DamagedError as error:
            remedy = "`nightkv rollback STORE --to VERSION --force` writes past it"
            raise DamagedError(error.file, f"{error.fault}. {remedy}") from None

    def current(self) -> Release:
        """The highest record, with all that an earlier format left unsaid."""
        return self._upgraded(self.latest())

    def origin(self) -> str | None:
        """What tells this store from a later one of the same name, if the first record is sound."""
        try:
            return self.read(1).operation
        except DamagedError, FileNotFoundError:
            return None

    def history(self) -> Iterator[Release]:
        """The records, newest first. A damaged one appears as the action `damaged`."""
        for number in reversed(self.numbers()):
            try:
                yield self.read(number)
            except DamagedError as error:
                yield Release(number, action="damaged", reason=str(error))

    def change[T](self, decide: Callable[[Release], T], *, past_damage: bool = False) -> T:
        """Let `decide` edit the next record, and append it. Return what `decide` returned.

        `decide` may run several times. If it describes no action, nothing is written.
        """
        operation = os.urandom(8).hex()
        while True:
            before = self._salvage() if past_damage else self.current()
            release = deepcopy(before)
            release.number += 1
            seconds, release.nanoseconds = divmod(time.time_ns(), 10**9)
            release.operation, release.who, release.time = operation, _who(), clock.stamp(seconds)
            release.describe("")
            try:
                outcome = decide(release)
            except NightkvError, OSError:
                if self.folder.exists(file_name(release.number)):
                    continue  # what it missed may have gone by a later record
                raise
            if not release.action:
                return outcome
            deliveries.tidy(release)
            rules.enforce(before, release)
            if self._append(release):
                return outcome

    def _upgraded(self, release: Release) -> Release:
        if not release.is_upgraded:
            upgrade(self._store, release)
        return release

    def _append(self, release: Release) -> bool:
        # A create can succeed and still report otherwise, so the record itself has the last word.
        name, create = file_name(release.number), self.folder.create
        if release.action != "begin":  # or failing builds would use up the reserve
            create = partial(self.folder.create_from, self._reserve)
        try:
            if create(name, release.encode()):
                return True
        except OSError:
            if not self.folder.exists(name):
                raise
        return self.read(release.number).operation == release.operation

    def _salvage(self) -> Release:
        """The highest sound record's state, under the highest record's number."""
        numbers, release = self.numbers(), Release()
        for number in reversed(numbers):
            with suppress(DamagedError):
                release = self.read(number)
                break
        release.number = max(numbers, default=0)
        return self._upgraded(release)


def _who() -> str:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except KeyError, OSError:  # containers often run under an ID that has no name
        user = str(os.getuid())
    return f"{user}@{os.uname().nodename}"
