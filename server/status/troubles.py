"""What is wrong with a store, in words, and the command to run about it."""

import shlex
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from ...store import clock
from ...store.log.objections import HOLD

_LONG_BUILD = clock.duration("12h")  # on another machine, where it can't be asked whether it lives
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
    is_grave: bool  # callers may get errors, or another version than they should
    what: str
    steps: dict[str, str]  # commands, by what they are for


def troubles_of(status: dict[str, Any], location: str, stale_after: float) -> list[Trouble]:
    """From a store's status, the gravest first."""
    store = shlex.quote(location)
    return [
        *_of_serving(status, location),
        *_of_builds(status, store),
        *_of_promises(status, store),
        *_of_age(status, store, stale_after),
    ]


def _of_serving(status: dict[str, Any], location: str) -> Iterator[Trouble]:
    store, live, error = shlex.quote(location), status["live"], status["last_error"]
    versions = {"To see what is there": f"nightkv versions {store}"}
    has_failed_check = status["last_error_kind"] == "check"
    if has_failed_check and live == status["released"]:
        what = f"{error}. There is no sound version to fall back on, so some requests may fail."
        yield Trouble(
            True, what, {"Build again, or publish another of": f"nightkv versions {store}"}
        )
    elif has_failed_check and live:
        yield Trouble(
            True, f"{error}.", {"To withdraw the damaged one": f"nightkv rollback {store}"}
        )
    elif error and status["last_error_kind"] != "source":  # the page says that once, for all
        yield Trouble(not live, f"{error}.", {"To check it": f"nightkv verify {store}"})
    elif not live:
        why = "Its version is being loaded" if status["released"] else "None has been published"
        yield Trouble(True, f"No version is served. {why}.", versions)
    if status["hide_error"]:
        beside = shlex.quote(f"{location.rpartition('/')[0]}/{status['hide_from']}")
        steps = {"To check it": f"nightkv verify {beside}"} if status["hide_from"] else {}
        yield Trouble(True, _sentence(status["hide_error"]), steps)
    if error := status["rollback_error"]:
        what = f"A rollback can't go to {status['rollback_target']}: {error}."
        yield Trouble(False, what, {"To see which versions are sound": f"nightkv verify {store}"})


def _of_builds(status: dict[str, Any], store: str) -> Iterator[Trouble]:
    hold, last = status["hold"], status["last_build"]
    who = {"To see who started it": f"nightkv history {store} --limit 5"}
    if hold:
        why = f": {hold['reason']}" if hold["reason"] else ""
        held = f"{hold['who']} put the store on hold {clock.ago(hold['time'])}{why}"
        steps = {"Once the cause is mended": f"nightkv resume {store}"}
        yield Trouble(False, f"No build goes live. {held}.", steps)
    for build in status["builds"]:
        if not last or build["time"] >= last["time"]:
            began = f"The build that began {clock.ago(build['time'])}"
            if build["is_dead"]:
                yield Trouble(False, f"{began} was killed. It is safe to run it again.", who)
            elif clock.age(build["time"]) > _LONG_BUILD:
                yield Trouble(False, f"{began} has not ended.", who)
    if last and last["status"] == "failed":
        cause = ", ".join(_CAUSES.get(reason, reason) for reason in last["reasons"])
        # Its message may quote a customer's row, so the release log does not keep it.
        what = f"The build failed {clock.ago(last['time'])}: {cause}. Its own output says more."
        yield Trouble(False, what, who)
    elif last and last["status"] == "blocked":
        objections = zip(last["gates"], last["reasons"], strict=True)
        reasons = [reason for gate, reason in objections if gate != HOLD]
        yield from _of_blocked(status, last["version"], reasons, store)


def _of_promises(status: dict[str, Any], store: str) -> Iterator[Trouble]:
    steps = {"To see which": f"nightkv versions {store}"}
    if status["not_yet_erased"]:
        what = "A `nightkv forget` has not finished. If it is no longer running, run it again."
        yield Trouble(False, what, steps)
    is_building = any(not build["is_dead"] for build in status["builds"])
    if status["owed"] and not is_building:
        what = f"The live version lacks {status['owed'][0]['paths']}"
        if more := len(status["owed"]) - 1:
            what += f" and {more:,} more"
        yield Trouble(False, f"{what}, so no later change set goes live.", steps)


def _of_blocked(
    status: dict[str, Any], version: str, reasons: list[str], store: str
) -> Iterator[Trouble]:
    states, steps = {kept["name"]: kept["state"] for kept in status["versions"]}, {}
    live = status["released"]
    if is_waiting := states.get(version) == "unpublished":
        steps = (
            {"To see what it would change": f"nightkv diff {store} {live} {version}"}
            if live
            else {}
        )
        steps["Only if it is right"] = f"nightkv publish {store} {version}"
    if reasons:
        more = ", and for other reasons" if len(reasons) > 1 else ""
        stays = f" {live} stays live." if live else ""
        yield Trouble(False, f"The latest build was blocked, as {reasons[0]}{more}.{stays}", steps)
    elif is_waiting:
        newer = takewhile(lambda name: name != live, states)
        bad = next((name for name in newer if states[name] == "withdrawn"), None)
        warning = f" It may have read the same input as {bad}, which was withdrawn." if bad else ""
        yield Trouble(False, f"{version} was built during a hold, and is not live.{warning}", steps)


def _of_age(status: dict[str, Any], store: str, limit: float) -> Iterator[Trouble]:
    last, newest = status["last_build"], status["newest_event"]
    built = last["time"] if last else status["created"]
    steps = {"To see each night": f"nightkv versions {store}"}
    if built and clock.age(built) > limit:
        yield Trouble(False, f"No build has run lately: the last ended {clock.ago(built)}.", steps)
    elif newest and clock.age(newest) > limit:
        what = f"The data is old: its newest event was {clock.ago(newest)}."
        yield Trouble(False, f"{what} Do the logs still arrive?", steps)


def _sentence(error: str) -> str:
    return f"{error[0].upper()}{error[1:]}."
