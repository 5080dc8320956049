"""What the person on call can do: publish, roll back, hold and resume."""

from contextlib import suppress
from dataclasses import dataclass

from ..errors import DamagedError, NightkvError, NotFoundError, RefusedError
from ..manifest import InputInfo, Manifest
from ..store import Store
from .record import Hold, Kept, Release

PAST_DAMAGE = "(past a damaged record) "
# A rollback must be quick. Servers keep its usual target verified, so if that is larger than
# this, only its sizes and footers are checked here.
_VERIFIED_ON_ROLLBACK = 128 << 20


@dataclass(frozen=True)
class Rollback:
    live: str
    withdrawn: list[str]
    held: bool
    passed_over: list[str]  # why each nearer target was unusable
    suspect_inputs: list[InputInfo]  # those that were new in the withdrawn version


def publish(store: Store, version: str, reason: str = "") -> bool:
    """Make a kept version live, whatever gates or a hold say. False if it was live already."""
    _check_kept(store.state(), version)
    store.verify(version)

    def decide(release: Release) -> bool:
        _check_kept(release, version)
        if release.live == version:
            return False
        release.make_live(version)
        release.newest_build = max(release.newest_build, release.versions[version].started)
        release.describe("publish", version, reason)
        return True

    return store.log.change(decide)


def rollback(
    store: Store, to: str | None = None, *, hold: bool = True, force: bool = False, reason: str = ""
) -> Rollback:
    """Withdraw the live version and return to the last good one, or to `to`.

    With `force`, `to` may be any finished version, and a damaged highest record is written past.
    """
    forced = force and to is not None
    if not forced or not store.log.highest():
        store.state()

    meant: list[str | None] = []  # what was live when the command was given

    def decide(release: Release) -> Rollback:
        meant.append(release.live)
        passed_over: list[str] = []
        past_damage = forced and _is_damaged(store, release.number - 1)
        if to is None:
            target = _last_good(store, release, meant[0], passed_over)
        else:
            target = _chosen(store, release, to, forced)
        withdrawn = []
        while release.live and release.live != target.version:
            withdrawn.append(release.live)
            release.withdraw_live()
            if target.version not in release.published:
                break
        if past_damage:
            withdrawn += _distrust_the_rest(store, release, target.version)
        release.make_live(target.version)
        if hold and not release.hold:
            release.hold = Hold(release.who, release.time, reason or f"rollback to {release.live}")
        release.describe("rollback", target.version, PAST_DAMAGE * past_damage + reason)
        suspects = []
        with suppress(NightkvError, IndexError):
            suspects = store.manifest(withdrawn[0]).inputs_not_in(target)
        return Rollback(target.version, withdrawn, bool(release.hold), passed_over, suspects)

    return store.log.change(decide, past_damage=forced)


def hold(store: Store, reason: str = "") -> bool:
    """Keep builds from going live until `resume`. False if the store was held already."""
    store.state()

    def decide(release: Release) -> bool:
        if release.hold:
            return False
        release.hold = Hold(release.who, release.time, reason)
        release.describe("hold", reason=reason)
        return True

    return store.log.change(decide)


def resume(store: Store, reason: str = "") -> bool:
    """Lift the hold. False if there was none."""
    store.state()

    def decide(release: Release) -> bool:
        if not release.hold:
            return False
        release.hold = None
        release.describe("resume", reason=reason)
        return True

    return store.log.change(decide)


def _last_good(
    store: Store, release: Release, meant: str | None, passed_over: list[str]
) -> Manifest:
    # If a build went live a moment ago, the version that was meant is no place to land.
    published = release.published
    for version in published[published.index(meant) + 1 if meant in published else 1 :]:
        try:
            return _usable(store, release, version)
        except (DamagedError, NotFoundError) as error:
            passed_over.append(str(error))
    raise RefusedError(
        "; ".join(
            ["there is no good version to roll back to, so nothing was changed", *passed_over]
        )
    )


def _chosen(store: Store, release: Release, version: str, forced: bool) -> Manifest:
    if not forced or version in release.deleting:
        _check_kept(release, version)
        if version not in release.fallback:
            raise RefusedError(
                f"{version} is {release.state_of(version)}, not an earlier good version: "
                "add --force to go there all the same"
            )
    manifest = _usable(store, release, version)
    if version not in release.versions:  # only a damaged record knew that it was finished
        claim = release.building.pop(version, None)
        release.versions[version] = Kept.of(manifest, claim.record if claim else release.number)
    return manifest


def _usable(store: Store, release: Release, version: str) -> Manifest:
    with store.snapshot(version) as snapshot:
        manifest = snapshot.manifest
    is_vouched_for = manifest.size > _VERIFIED_ON_ROLLBACK and release.fallback[-1:] == [version]
    return manifest if is_vouched_for else store.verify(version)


def _is_damaged(store: Store, number: int) -> bool:
    try:
        store.log.read(number)
    except DamagedError:
        return True
    return False


def _distrust_the_rest(store: Store, release: Release, target: str) -> list[str]:
    """The lost record may have withdrawn any earlier version, or published a build under way."""
    finished = []
    for name, claim in list(release.building.items()):
        with suppress(NightkvError):
            release.versions[name] = Kept.of(store.manifest(name), claim.record)
            release.versions[name].release = release.number - 1
            del release.building[name]
            finished.append(name)
    distrusted = [name for name in (*finished, *release.published) if name != target]
    release.live, release.fallback = None, []
    return distrusted


def _check_kept(release: Release, version: str) -> None:
    if version not in release.versions:
        kept = ", ".join(release.versions) or "none"
        raise NotFoundError(f"there is no version {version}; those kept are: {kept}")
