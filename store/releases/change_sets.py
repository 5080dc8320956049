"""Rules for a version that is the live one with changes, so that no change set is skipped."""

from typing import NamedTuple

from ..errors import RefusedError
from ..manifest import Manifest
from ..storage import Storage
from ..store import Store
from .record import Release


class Base(NamedTuple):
    folder: Storage
    manifest: Manifest


def live_base(store: Store, *, force: bool) -> Base:
    release, live = store.state(), store.live()
    base = Base(store.folder(live), store.manifest(live))
    if base.manifest.has_lists:
        raise RefusedError(f"--onto changes loaded keys, and {live} was built by `recommend`")
    for name, kept in release.versions.items():
        state = release.state_of(name)
        is_lost = state == "withdrawn" or (state == "unpublished" and kept.objections)
        is_newer = kept.started >= max(release.newest_build, release.versions[live].started)
        if is_lost and is_newer and not force:
            raise RefusedError(
                f"{name} is newer than the live version, and was "
                f"{'withdrawn' if state == 'withdrawn' else 'blocked'}, so its changes would be "
                "skipped: publish it, load the whole table, or build without it by --force"
            )
    return base


def check_base_is_live(built: Manifest, release: Release, remedy: str) -> None:
    if built.onto and release.name_of(built.onto) != release.live:
        raise RefusedError(
            f"{built.version} is {built.onto} with changes, and {release.live} has become live "
            f"meanwhile, whose own changes it lacks: {remedy}"
        )
