"""Reasons not to publish a build. `comparison` has those that set it beside the live version."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from .. import clock
from ..errors import DamagedError, NightkvError, NotFoundError
from ..log.objections import Gate, Objection
from ..log.record import Release
from ..store import Store
from ..version.contents import FORGOTTEN, InputInfo
from ..version.manifest import Manifest
from .comparison import Comparison

_STRAY_EVENTS, _STRAY_SHARE = 5, 0.005  # up to either is the odd wrong clock
_FEW_ROWS, _MANY_ROWS = 10, 100

# What only a job can tell. The manifests are the built one and the live one, unless damaged.
type JobGates = Callable[[Store, Release, Manifest, Manifest | None], Iterable[Objection]]


@dataclass(frozen=True)
class Gates:
    min_share: float = 0.7  # of the live version's keys, used rows and items
    max_lag: float | None = None  # the newest event's age, in seconds
    required_keys: Sequence[str] = ()
    check: str | None = None  # a shell command
    min_overlap: float = 0.1  # of the keys of each of the live version's parts
    accept: Sequence[str] = ()  # the names of gates that are to let this build pass

    def __post_init__(self) -> None:
        if unknown := set(self.accept) - set(Gate):
            raise ValueError(f"there is no gate {min(unknown)!r}; there are: {', '.join(Gate)}")

    @property
    def least_overlap(self) -> float:
        return self.min_overlap if self.min_share else 0

    def of_the_user(self, store: Store, built: Manifest, version: str) -> Iterator[Objection]:
        """Those that run on unchanged tables too. `version` is the one that has the tables."""
        if self.max_lag is not None:
            if built.newest_event is None:
                yield Objection(Gate.MAX_LAG, "--max-lag is set, but its events have no times")
            elif (lag := clock.age(built.newest_event)) > self.max_lag:
                yield Objection(
                    Gate.MAX_LAG,
                    f"its newest event, {built.newest_event}, is {clock.show_duration(lag)} old, "
                    f"and --max-lag is {clock.show_duration(self.max_lag)}",
                )
        with store.snapshot(version) as snapshot:
            for key in self.required_keys:
                if snapshot.get(key) is None:
                    yield Objection(Gate.REQUIRE_KEY, f"it lacks the required key {key!r}")
        if self.check and (status := _run_check(self.check, store, version)):
            # The command's own text may hold secrets.
            yield Objection(Gate.CHECK, f"the --check command exited with status {status}")

    def _may_be_empty(self, store: Store, built: Manifest, release: Release) -> bool:
        """A set that changes freely, such as what is sold out."""
        if self.min_share or built.items is not None or (built.rows_read and not built.onto):
            return False
        with suppress(NightkvError):
            tables = store.manifest(release.live).tables if release.live else []
            return not any(table.largest_value for table in tables)
        return False

    def built_in(
        self, store: Store, built: Manifest, release: Release, of_the_job: JobGates | None
    ) -> tuple[list[Objection], list[str]]:
        """The objections, and the parts in which most of the live version's keys are gone."""
        objections = []
        if not built.keys and not self._may_be_empty(store, built, release):
            text = f"it is empty: of {built.rows_read:,} rows, {built.rows_used:,} were used"
            objections.append(Objection(Gate.EMPTY, text))
        if built.keys and built.items == 0:
            objections.append(Objection(Gate.EMPTY, "it has no item that can be recommended"))
        if not release.live:
            return [*objections, *_of_new_files(built, None)], []
        kept = release.versions[release.live]
        if kept.fingerprint == built.fingerprint:
            return [], kept.renewed
        objections += _as_withdrawn(built, release)
        try:
            beside = Comparison(store, built, store.whole_manifest(release.live))
        except (DamagedError, NotFoundError) as error:
            text = f"it can't be compared with the live version: {error}"
            objections += of_the_job(store, release, built, None) if of_the_job else []
            return [*objections, Objection(Gate.DAMAGED_LIVE, text)], []
        objections += [
            *_of_new_files(built, beside.live),
            *beside.shrunken(self.min_share),
            *beside.replaced(self.least_overlap, kept.renewed),
            *beside.reshaped(),
        ]
        if of_the_job:
            objections += of_the_job(store, release, built, beside.live)
        return objections, beside.renewed()


def _as_withdrawn(built: Manifest, release: Release) -> Iterator[Objection]:
    for name, fingerprint in release.withdrawn.items():
        if fingerprint == built.fingerprint:
            yield Objection(Gate.WITHDRAWN, f"it equals {name}, which was withdrawn")


def _of_new_files(built: Manifest, live: Manifest | None) -> Iterator[Objection]:
    new = [file for file in built.inputs_not_in(live) if file.rows]
    usual = live.rows_used / max(1, live.rows_read) if live else 0
    unusable = [f for f in new if f.used + f.skipped.get(FORGOTTEN, 0) <= f.rows * usual / 100]
    # A small file may well hold nothing but an anonymous visit, unless the night brought no other.
    least = _FEW_ROWS if len(unusable) == len(new) else _MANY_ROWS
    unusable = [file for file in unusable if file.rows > least]
    if unusable and not built.onto:  # in a change set, every row counts
        file, others = unusable[0], len(unusable) - 1
        used = f"only {file.used:,}" if file.used else "none"
        yield Objection(
            Gate.UNUSABLE_FILE,
            f"{used} of the {file.rows:,} rows of the new input {file.path} could be used"
            + (f", as of {others:,} more files" if others else ""),
        )
    yield from _doubtful_times(built, live, new)


def _doubtful_times(
    built: Manifest, live: Manifest | None, new: list[InputInfo]
) -> Iterator[Objection]:
    if (timeline := built.timeline) is None:
        if built.newest_event and clock.age(built.newest_event) < -clock.FUTURE:
            text = f"its newest event, {built.newest_event}, is in the future"
            yield Objection(Gate.STRAY_TIMES, text)
        return
    files = [file for file in new if (file.latest or 0) > timeline.doubtful_after]
    events = timeline.doubtful - (live.timeline.doubtful if live and live.timeline else 0)
    if files and events > max(_STRAY_EVENTS, _STRAY_SHARE * max(file.rows for file in files)):
        worst = max(files, key=lambda file: file.latest or 0)
        yield Objection(
            Gate.STRAY_TIMES,
            f"{events:,} new events lie far beyond all others or in the future, after "
            f"{clock.stamp(timeline.doubtful_after)}: {worst.path} has one at "
            f"{clock.stamp(worst.latest)}",
        )


def _run_check(command: str, store: Store, version: str) -> int:
    # Names travel in the environment, so that they are never part of the command's text.
    names = {"NIGHTKV_STORE": store.location, "NIGHTKV_VERSION": version}
    finished = subprocess.run(
        command,
        shell=True,
        env=os.environ | names,
        stdin=subprocess.DEVNULL,
        stdout=sys.__stderr__,
        check=False,
    )
    return finished.returncode
