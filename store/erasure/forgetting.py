"""Changes which list of forgotten IDs holds, and sees that nothing from before it is left."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from .. import clock
from ..errors import NightkvError
from ..limits import show_key
from ..log.claim import Claim
from ..log.record import Release
from ..retention.pruning import delete, unlisted
from ..store import Store
from ..version.report import some
from .cleaning import Addition, Cleaned, clean
from .forgotten import Forgotten, delete_lists_before
from .search import Search, search

log = logging.getLogger("nightkv")
_PATIENCE = clock.duration("1h")  # for a process that began before the list changed
_POLL = 0.2
_MISTAKES_LISTED = 10


@dataclass
class Forgetting(Cleaned):
    ids: int = 0  # that are now on the list
    found: set[bytes] = field(default_factory=set)  # those that some version had


class MistakableError(NightkvError):
    """Some IDs are not there, but others much like them are. `done` tells of the rest."""

    def __init__(self, mistakable: dict[bytes, str], done: Forgetting) -> None:
        super().__init__(mistakable, done)
        self.mistakable = mistakable
        self.done = done

    def __str__(self) -> str:
        listed = sorted(self.mistakable.items())[:_MISTAKES_LISTED]
        return (
            f"nothing was done about {some(len(self.mistakable), 'ID')} that no version has:\n"
            + "".join(f"  {show_key(name)}, though {there}\n" for name, there in listed)
            + "Give each as the store has it. If it is right as it is, add --force."
        )


def forget(
    store: Store,
    names: set[bytes],
    clear_work: Callable[[int], None],
    *,
    visitors: bool,
    force: bool,
) -> Forgetting:
    """`clear_work` deletes what builds read under an earlier list than the one that it is given."""
    store.check_exists()
    found, addition = store.log.change(lambda r: _add(store, r, names, visitors, force))
    delete_lists_before(store, addition.after)
    clear_work(addition.after)  # a running build then fails soon, and starts again
    done = Forgetting(ids=len(names) - len(found.mistakable), found=found.found)
    _finish(store, addition, done)
    clear_work(addition.after)
    if found.mistakable:
        raise MistakableError(found.mistakable, done)
    return done


def undo(store: Store, names: set[bytes], *, visitors: bool) -> int:
    """Return how many of the IDs had been forgotten."""

    def decide(release: Release) -> int | None:
        if release.behind:  # their `forget` was promised what it asked for
            return None
        known = Forgotten.load(store, release.forgotten)
        if count := sum(known.flags(names, visitors=visitors)):
            release.forgotten = known.without(names, visitors=visitors).save(store)
            for version in release.versions.values():
                version.clean_of = release.forgotten
            release.describe("unforget", reason=some(count, "ID"))
        return count

    store.check_exists()
    while (count := store.log.change(decide)) is None:
        clean(store)
    delete_lists_before(store, store.log.current().forgotten)
    return count


def _add(
    store: Store, release: Release, names: set[bytes], visitors: bool, force: bool
) -> tuple[Search, Addition]:
    known = Forgotten.load(store, release.forgotten)
    found = search(store, release, names, known, visitors=visitors, force=force)
    longer = known.including(found.people)
    unchecked = [version for version in release.versions.values() if version.is_unchecked]
    if longer and (longer != known or unchecked):
        release.forgotten = longer.save(store)
        for version in unchecked:
            version.clean_of, version.is_unchecked = 0, False
        release.describe("forget", reason=some(len(names) - len(found.mistakable), "ID"))
    return found, Addition(known.number, release.forgotten, found.people)


def _finish(store: Store, addition: Addition, done: Forgetting) -> None:
    """Return once a record shows every version clean, and no folder in other hands."""
    deadline, told = time.monotonic() + _PATIENCE, set[int]()
    while True:
        clean(store, addition=addition, done=done)
        delete(store, lambda release: _abandoned(store, release), "prune", "forget")
        release = store.log.current()
        claims = _stale_claims(release)
        if not (claims or release.behind):
            return
        for name, claim in claims.items():
            if time.monotonic() > deadline:
                raise NightkvError(
                    f"process {claim.pid} may still write the IDs to {name}: "
                    "let it finish or end it, and then run this again"
                )
            if claim.is_running and claim.pid not in told:
                told.add(claim.pid)
                log.warning("Waiting for process %d, which is at work on %s.", claim.pid, name)
        time.sleep(_POLL)


def _stale_claims(release: Release) -> dict[str, Claim]:
    """Those on folders that may have a forgotten ID."""
    building = release.building.items()
    return release.deleting | {n: c for n, c in building if c.forgotten < release.forgotten}


def _abandoned(store: Store, release: Release) -> list[str]:
    stale = [name for name, claim in _stale_claims(release).items() if not claim.is_running]
    killed = [n for n, claim in release.building.items() if claim.is_forgetting and claim.is_dead]
    return sorted({*stale, *killed, *unlisted(store, release)})
