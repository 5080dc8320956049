"""Writes past a damaged highest record, trusting nothing that it may have decided."""

from contextlib import suppress

from ..erasure.forgotten import folder_of
from ..errors import DamagedError, NightkvError
from ..log import deliveries
from ..log.record import REPAIR, Delivery, KeptVersion, Release
from ..storage.numbered import numbers_in
from ..store import Store
from ..version.manifest import Manifest


def write_past_damage(store: Store, target: str, reason: str) -> list[str]:
    """Leave no version live, for a rollback to `target`. Return the others that this withdrew."""

    def decide(release: Release) -> list[str]:
        if not _is_damaged(store, release.number - 1):
            return []
        name = release.name_of(target)
        store.verify(name)
        # It may have named a later list of forgotten IDs, and the earlier one has then gone.
        later = (number for number in numbers_in(folder_of(store)) if number >= release.forgotten)
        release.forgotten = next(later, release.forgotten)
        distrusted = [*_finished_builds(store, release), *release.published]
        while name in release.published and release.live != name:
            release.withdraw_live()
        release.live, release.fallback = None, []
        if release.takes_change_sets:
            lost = "any change set that began in the damaged record"
            deliveries.put(release, Delivery(release.number, release.number, release.time, lost))
        release.describe(REPAIR, f"record {release.number - 1}", reason)
        return [each for each in distrusted if each != name]

    return store.log.change(decide, past_damage=True)


def adopt(release: Release, manifest: Manifest) -> None:
    """Take in a version that no sound record knows to be finished."""
    claim = release.building.pop(manifest.version, None)
    version = KeptVersion.of(manifest, claim.record if claim else release.number)
    if manifest.onto:
        own = (each for each in release.deliveries if each.id == version.started)
        deliveries.follow(release, version, next(own, None))
    release.versions[manifest.version] = version


def _finished_builds(store: Store, release: Release) -> list[str]:
    """The damaged record may have published any of these, so they count as withdrawn."""
    finished = []
    for name in list(release.building):
        with suppress(NightkvError):
            manifest = store.manifest(name)
            if manifest.clean_of == release.forgotten:
                adopt(release, manifest)
                release.versions[name].release = release.number - 1
                finished.append(name)
    return finished


def _is_damaged(store: Store, number: int) -> bool:
    try:
        store.log.read(number)
    except DamagedError:
        return True
    except FileNotFoundError:  # there is no store
        pass
    return False
