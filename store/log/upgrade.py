"""Works out what a record of format 1 or 2 does not say, before the next is built on it."""

from contextlib import suppress
from dataclasses import replace

from ..errors import DamagedError, NotFoundError, StorageError
from ..storage import Storage
from ..storage.numbered import highest_in
from ..version.manifest import Manifest
from . import deliveries
from .record import Release


def upgrade(store: Storage, release: Release) -> None:
    release.is_upgraded = True
    release.forgotten = highest_in(store / "forgotten")
    if not release.forgotten and (store / "forgotten").exists(".in-use"):
        raise StorageError(f"the list of forgotten IDs is missing from {store.locate('forgotten')}")
    for name in sorted(release.versions, key=lambda name: release.versions[name].started):
        kept = release.versions[name]
        kept.clean_of, kept.is_unchecked = release.forgotten, True
        kept.whole = kept.place = kept.started
        with suppress(DamagedError, NotFoundError):
            folder = store / "versions" / name
            _trace(release, name, Manifest.load(folder, name).with_inputs(folder))
    if release.live:
        owed = {release.versions[name].started for name in _owed_versions(release, release.live)}
        lacked = release.lacked_by(release.versions[release.live])
        deliveries.drop(release, [each for each in lacked if each.id not in owed])


def _trace(release: Release, name: str, manifest: Manifest) -> None:
    kept = release.versions[name]
    if not manifest.takes_changes:
        return
    own = replace(deliveries.delivery_of(manifest, kept.started), has_been_live=bool(kept.release))
    deliveries.put(release, own)
    if manifest.onto:
        kept.onto = manifest.onto
        kept.whole = kept.started - 1  # if its base is gone, it stands for all that came before
        kept.change_sets = [own.id]
        deliveries.follow(release, kept, own)


def _owed_versions(release: Release, live: str) -> list[str]:
    """Those that kept a change set from going live in format 2."""
    newest = max(release.newest_build, release.versions[live].started)
    owed = []
    for name, kept in release.versions.items():
        state = release.state_of(name)
        if state == "withdrawn" or (state == "unpublished" and kept.objections):
            if kept.started >= newest:
                owed.append(name)
        elif state == "unpublished" and release.name_of(kept.onto or "") == live:
            owed.append(name)
    return owed
