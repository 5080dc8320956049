"""Pruning. The decision is recorded first, so no other command can still choose what is deleted."""

from dataclasses import dataclass

from .. import clock, manifest
from ..store import Store
from .claim import Claim
from .record import Release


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
        stay.update(published[:2])  # the live version and its rollback target
        return [name for name in release.versions if name not in stay]


def prunable(release: Release, retention: Retention) -> list[str]:
    """Expired versions, and what dead builds and dead prunes left behind."""
    claims = release.building | release.deleting
    return retention.expired(release) + [name for name, claim in claims.items() if claim.is_dead]


def prune(store: Store, retention: Retention) -> list[str]:
    store.state()

    def decide(release: Release) -> dict[str, Claim]:
        names = prunable(release, retention)
        if names:
            release.describe("prune", ", ".join(names))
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
    release.deleting[name] = Claim.new(release.number, finished=finished)
    return release.deleting[name]


def sweep(store: Store, condemned: dict[str, Claim]) -> None:
    for name, claim in condemned.items():
        if claim.finished:
            (store.storage / "retired").create(name, b"")
        folder = store.folder(name)
        folder.delete(manifest.FILE)  # first, so that no half-deleted version looks whole
        folder.clear()

    def decide(release: Release) -> None:
        swept = [name for name, claim in condemned.items() if release.deleting.get(name) == claim]
        for name in swept:
            del release.deleting[name]
        if swept:
            release.describe("sweep", ", ".join(swept))

    if condemned:
        store.log.change(decide)


def is_retired(store: Store, release: Release, name: str) -> bool:
    """Whether a finished version had this name and was pruned. Names are never used again."""
    claim = release.deleting.get(name)
    return bool(claim and claim.finished) or (store.storage / "retired").exists(name)
