"""Reasons not to publish a build."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .. import clock
from ..errors import DamagedError, NotFoundError
from ..manifest import Manifest
from ..store import Store
from .record import Release


@dataclass(frozen=True)
class Gates:
    min_share: float = 0.7  # of the live version's keys, and of its used rows
    max_lag: float | None = None  # the newest event's age, in seconds
    required_keys: Sequence[str] = ()
    check: str | None = None  # a shell command

    def on_its_own(self, store: Store, built: Manifest) -> Iterator[str]:
        if not built.keys:
            yield f"it is empty: of {built.rows_read:,} rows, {built.rows_used:,} were used"
        if self.max_lag is not None:
            if built.newest_event is None:
                yield "--max-lag is set, but its events have no times"
            elif (lag := clock.age(built.newest_event)) > self.max_lag:
                yield (
                    f"its newest event, {built.newest_event}, is {clock.show_duration(lag)} old, "
                    f"and --max-lag is {clock.show_duration(self.max_lag)}"
                )
        with store.snapshot(built.version) as snapshot:
            for key in self.required_keys:
                if snapshot.get(key) is None:
                    yield f"it lacks the required key {key!r}"
        if self.check and (status := _run_check(self.check, store, built)):
            yield f"the --check command exited with status {status}"  # its text may hold secrets

    def beside_live(self, store: Store, built: Manifest, release: Release) -> Iterator[str]:
        for name, fingerprint in release.withdrawn.items():
            if fingerprint == built.fingerprint:
                yield f"it equals {name}, which was withdrawn"
        try:
            live = store.manifest(release.live) if release.live else None
        except (DamagedError, NotFoundError) as error:
            yield f"it can't be compared with the live version: {error}"
            return
        for file in built.inputs_not_in(live):
            if file.rows and not file.used:
                yield f"none of the {file.rows:,} rows of the new input {file.path} was usable"
        if live is None:
            return
        sizes = {"keys": (built.keys, live.keys), "used rows": (built.rows_used, live.rows_used)}
        for what, (new, old) in sizes.items():
            if new < self.min_share * old:
                yield (
                    f"it has {new:,} {what}, {new / old:.0%} of the live version's {old:,}; "
                    f"the least allowed is {self.min_share:.0%}"
                )
        if built.newest_event and live.newest_event and built.newest_event < live.newest_event:
            yield f"it ends at {built.newest_event}, before the live version's {live.newest_event}"
        if built.value_type != live.value_type:
            yield f"its values are {built.value_type}, and the live version's {live.value_type}"


def _run_check(command: str, store: Store, built: Manifest) -> int:
    # Names travel in the environment, so that they are never part of the command's text.
    names = {"NIGHTKV_STORE": store.location, "NIGHTKV_VERSION": built.version}
    finished = subprocess.run(
        command,
        shell=True,
        env=os.environ | names,
        stdin=subprocess.DEVNULL,
        stdout=sys.__stderr__,
        check=False,
    )
    return finished.returncode
