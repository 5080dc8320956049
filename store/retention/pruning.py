"""Pruning. The decision is recorded first, so no other command can still choose what is deleted."""

from collections.abc import Callable
from dataclasses import dataclass

from .. import clock
from ..errors import DamagedError, NotFoundError
from ..limits import is_name
from ..log.claim import Claim
from ..log.record import Release
from ..store import Store
from ..version import manifest
from .foreign_files import foreign_files


@dataclass(frozen=True)
class Retention:
    published: int = 7
    unpublished: int = 2  # withdrawn versions count here
    older_than: float | None = None  # seconds; such versions go even if the counts have room

    def expired(self, release: Release) -> list[str]:
        published = release.published
        others = [name for name in release.versions if name not in published]
        others.sort(key=lambda name: -release.versions[name].started)
        stay = {*published[: self.published], *others[: self.unpublished]}
        if (limit := self.older_than) is not None:
            stay = {name for name in stay if clock.age(release.versions[name].created) <= limit}
        needed = {*published[:2], release.rollback_target}
        return [name for name in release.versions if name not in stay and name not in needed]


def prunable(store: Store, release: Release, retention: Retention) -> list[str]:
    """Expired versions, and what dead builds, dead prunes and ousted builds left behind."""
    claims = release.building | release.deleting
    return [
        *retention.expired(release),
        *(name for name, claim in claims.items() if claim.is_dead),
        *(name for name in unlisted(store, release) if not _may_be_wanted(store, release, name)),
    ]


def _may_be_wanted(store: Store, release: Release, name: str) -> bool:
    """A finished version that only a damaged record knew of, and that a rollback could take in."""
    try:
        is_clean = store.manifest(name).clean_of == release.forgotten
    except NotFoundError:
        return False
    except DamagedError:
        is_clean = True
    return is_clean and not is_retired(store, release, name)


def unlisted(store: Store, release: Release) -> list[str]:
    """Folders of versions that the record does not know, unless they hold anybody else's files."""
    known = release.versions | release.building | release.deleting
    names = filter(is_name, (store.storage / "versions").names())
    return [name for name in names if name not in known and not foreign_files(store.folder(name))]


def prune(store: Store, retention: Retention) -> list[str]:
    store.check_exists()
    pruned = delete(store, lambda release: prunable(store, release, retention), "prune")
    store.log.set_room_aside()
    return pruned


def delete(
    store: Store, choose: Callable[[Release], list[str]], action: str, reason: str = ""
) -> list[str]:
    """Record the versions that `choose` names as gone, and then delete their files."""

    def decide(release: Release) -> dict[str, Claim]:
        if names := choose(release):
            release.describe(action, ", ".join(names), reason)
        return {name: condemn(release, name) for name in names}

    condemned = store.log.change(decide)
    sweep(store, condemned)
    return list(condemned)


def condemn(release: Release, name: str) -> Claim:
    """Take a version out of the state, and claim its folder for deletion."""
    earlier = release.deleting.get(name)
    finished = release.versions.pop(name, None) is not None or bool(earlier and earlier.finished)
    release.building.pop(name, None)
    release.fallback = [other for other in release.fallback if other != name]
    release.deleting[name] = release.new_claim(finished=finished)
    return release.deleting[name]


def sweep(store: Store, condemned: dict[str, Claim]) -> None:
    for name in condemned:
        delete_files(store, name)
    for name, claim in condemned.items():  # only now, as a full disk has no room even for these
        if claim.finished:
            (store.storage / "retired").create(name, b"")

    def decide(release: Release) -> None:
        swept = [name for name, claim in condemned.items() if release.deleting.get(name) == claim]
        for name in swept:
            del release.deleting[name]
        if swept:
            release.describe("sweep", ", ".join(swept))

    if condemned:
        store.log.change(decide)


def delete_files(store: Store, version: str) -> None:
    folder = store.folder(version)
    folder.delete(manifest.FILE)  # first, so that no half-deleted version looks whole
    folder.clear()


def is_retired(store: Store, release: Release, name: str) -> bool:
    """Whether a finished version had this name and was pruned. Names are never used again."""
    claim = release.deleting.get(name)
    return bool(claim and claim.finished) or (store.storage / "retired").exists(name)
