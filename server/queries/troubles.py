"""What is wrong with a store, in words, and the command to run about it."""

import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...store import clock

_LONG_BUILD = clock.duration("12h")  # on another machine, where it can't be asked whether it lives
_ON_HOLD = "the store is on hold"
_CAUSES = {
    "InputError": "its input could not be used",
    "FileError": "an input file could not be read",
    "JobError": "the job raised an error",
    "BudgetError": "it needs more --memory",
    "StorageError": "a disk or a bucket failed",
    "OSError": "a disk was full, or failed",
    "RefusedError": "the store's state did not allow it",
    "KeyboardInterrupt": "it was stopped",
}


class Trouble(NamedTuple):
    is_grave: bool  # callers get errors, or another version than they should
    what: str
    command: str | None = None


def troubles_of(status: dict[str, Any], location: str, stale_after: float) -> list[Trouble]:
    """From a store's status, the gravest first."""
    store = shlex.quote(location)
    return [
        *_of_serving(status, location),
        *_of_builds(status, store),
        *_of_age(status, store, stale_after),
    ]


def _of_serving(status: dict[str, Any], location: str) -> Iterator[Trouble]:
    store = shlex.quote(location)
    error, is_behind = status["last_error"], status["live"] != status["released"]
    if error:
        is_grave = is_behind or not status["live"]
        yield Trouble(is_grave, _sentence(error), f"nightkv verify {store}")
    elif not status["live"]:
        why = "Its version is being loaded" if is_behind else "No version has been published"
        yield Trouble(True, f"Nothing is served. {why}.", f"nightkv versions {store}")
    if status["hide_error"]:
        beside = shlex.quote(f"{location.rpartition('/')[0]}/{status['hide_from']}")
        yield Trouble(True, _sentence(status["hide_error"]), f"nightkv versions {beside}")
    if error := status["rollback_error"]:
        what = f"A rollback can't go to {status['rollback_target']}: {error}."
        yield Trouble(False, what, f"nightkv verify {store}")


def _of_builds(status: dict[str, Any], store: str) -> Iterator[Trouble]:
    hold, last = status["hold"], status["last_build"]
    if hold:
        why = f": {hold['reason']}" if hold["reason"] else ""
        held = f"{hold['who']} put the store on hold {clock.ago(hold['time'])}{why}"
        yield Trouble(False, f"No build goes live. {held}.", f"nightkv resume {store}")
    for build in status["builds"]:
        if not last or build["time"] >= last["time"]:
            began = f"The build that began {clock.ago(build['time'])}"
            if build["is_dead"]:
                yield Trouble(
                    False, f"{began} was killed. Run it again.", f"nightkv history {store}"
                )
            elif clock.age(build["time"]) > _LONG_BUILD:
                yield Trouble(False, f"{began} has not ended.", f"nightkv history {store}")
    if last and last["status"] == "failed":
        cause = ", ".join(_CAUSES.get(reason, reason) for reason in last["reasons"])
        what = (
            f"The build failed {clock.ago(last['time'])}: {cause}. Its own output has the details."
        )
        yield Trouble(False, what, f"nightkv history {store}")
    elif last and last["status"] == "blocked":
        states = {kept["name"]: kept["state"] for kept in status["versions"]}
        is_waiting = states.get(last["version"]) == "unpublished"
        publish = f"nightkv publish {store} {last['version']}" if is_waiting else None
        if reasons := [reason for reason in last["reasons"] if not reason.startswith(_ON_HOLD)]:
            yield Trouble(False, f"The latest build was blocked: {'; '.join(reasons)}.", publish)
        elif is_waiting:
            yield Trouble(
                False, f"{last['version']} was built during a hold, and is not live.", publish
            )


def _of_age(status: dict[str, Any], store: str, limit: float) -> Iterator[Trouble]:
    last, newest = status["last_build"], status["newest_event"]
    built = last["time"] if last else status["created"]
    if built and clock.age(built) > limit:
        what = f"No build has run lately: the last ended {clock.ago(built)}."
        yield Trouble(False, what, f"nightkv history {store}")
    elif newest and clock.age(newest) > limit:
        what = (
            f"The data is old: its newest event was {clock.ago(newest)}. Do the logs still arrive?"
        )
        yield Trouble(False, what, f"nightkv versions {store}")


def _sentence(error: str) -> str:
    return f"{error[0].upper()}{error[1:]}." if error.startswith(("the ", "its ")) else f"{error}."
