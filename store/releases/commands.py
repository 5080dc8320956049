"""What the person on call can do: publish, roll back, hold and resume."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

from ..errors import DamagedError, NightkvError, NotFoundError, RefusedError
from ..log.record import Delivery, Hold, Release
from ..log.rules import BehindError
from ..store import Store
from ..version.contents import InputInfo
from ..version.manifest import Manifest
lazy from ..erasure.cleaning import clean, finish_if_abandoned
lazy from .repair import adopt, write_past_damage

# A rollback must take effect quickly. Servers keep its usual target verified, so if that is
# larger than this, it is made live first and verified afterwards.
_VERIFIED_FIRST = 128 << 20


@dataclass(frozen=True)
class Rollback:
    live: str
    withdrawn: list[str]
    held: bool
    passed_over: list[str]  # why each nearer target was unusable
    suspect_inputs: list[InputInfo] = field(default_factory=list)  # new in the withdrawn versions
    owed: list[Delivery] = field(default_factory=list)


def change_once_clean[T](store: Store, decide: Callable[[Release], T]) -> T:
    """A `forget` that has not reached the version that is to go live does not stand in its way."""
    while True:
        try:
            return store.log.change(decide)
        except BehindError as error:
            if store.state().name_of(error.version) not in store.state().versions:
                raise
            clean(store, only=error.version)


def publish(store: Store, version: str, reason: str = "") -> bool:
    """Make a kept version live, whatever gates or a hold say. False if it was live already."""
    store.check_exists()
    verify = cache(store.verify)

    def decide(release: Release) -> bool:
        name = _kept(release, version)
        verify(name)
        if release.live == name:
            return False
        release.make_live(name)
        release.newest_build = max(release.newest_build, release.versions[name].started)
        if release.last_build and release.name_of(release.last_build.version) == name:
            release.note_build("published", name)
        release.describe("publish", name, reason)
        return True

    has_changed = change_once_clean(store, decide)
    _finish_forgetting(store)
    return has_changed


def rollback(
    store: Store, to: str | None = None, *, hold: bool = True, force: bool = False, reason: str = ""
) -> Rollback:
    """Withdraw the live version and return to the last good one, or to `to`.

    With `force`, `to` may be any finished version, and a damaged highest record is written past.
    """
    is_forced = force and to is not None
    distrusted = write_past_damage(store, to, reason) if to and is_forced else []
    done, is_verified = _step_back(store, to, hold, is_forced, reason)
    while not is_verified:
        try:
            # As a decision, which is made again if `forget` replaces the version meanwhile.
            store.log.change(lambda release: store.verify(release.name_of(done.live)))  # noqa: B023
            break
        except (DamagedError, NotFoundError) as error:
            damaged = done
            try:
                if to is not None:
                    raise RefusedError("`nightkv rollback` without --to goes further back")
                done, is_verified = _step_back(store, None, hold, False, str(error), done.live)
            except RefusedError as refusal:
                raise NightkvError(
                    f"the rollback did not land on a sound version, so servers may answer "
                    f"errors until you publish one, such as {done.withdrawn[0]}: {error}. "
                    f"Then: {refusal}"
                ) from None
            done = replace(
                done,
                withdrawn=damaged.withdrawn + done.withdrawn,
                passed_over=[*damaged.passed_over, str(error), *done.passed_over],
            )
    done = replace(done, withdrawn=distrusted + done.withdrawn)
    done.suspect_inputs.extend(_new_inputs(store, done))
    _finish_forgetting(store)
    return done


def _new_inputs(store: Store, done: Rollback) -> list[InputInfo]:
    """Those of the withdrawn versions that the live one lacks, the earliest night's first."""
    found: dict[str, InputInfo] = {}
    with suppress(NightkvError):
        live = store.whole_manifest(done.live)
        for name in reversed(done.withdrawn):
            with suppress(NightkvError):
                found |= {f.checksum: f for f in store.whole_manifest(name).inputs_not_in(live)}
    return list(found.values())


def _finish_forgetting(store: Store) -> None:
    if store.state().behind:
        finish_if_abandoned(store)


def _step_back(
    store: Store, to: str | None, hold: bool, forced: bool, reason: str, leaving: str | None = None
) -> tuple[Rollback, bool]:
    """Record one rollback. Also say whether every byte of its target was checked beforehand."""
    store.check_exists()
    meant = [leaving] if leaving else []  # what was live when the command was given

    def decide(release: Release) -> tuple[Rollback, bool]:
        meant.append(release.live or "")
        passed_over: list[str] = []
        if to is None:
            target = _last_good(store, release, release.name_of(meant[0]), passed_over)
        else:
            target = _chosen(store, release, release.name_of(to), forced)
        is_verified = not _may_verify_after_swap(release, target)
        withdrawn = []
        while release.live and release.live != target.version:
            withdrawn.append(release.live)
            release.withdraw_live()
            if target.version not in release.published:
                break
        release.make_live(target.version)
        if hold:
            release.hold = Hold(release.who, release.time, reason or f"rollback to {release.live}")
        release.describe("rollback", target.version, reason)
        done = Rollback(target.version, withdrawn, bool(release.hold), passed_over)
        return replace(done, owed=release.debts), is_verified

    return change_once_clean(store, decide)


def hold(store: Store, reason: str = "") -> bool:
    """Keep builds from going live until `resume`. False if the store was held already."""
    store.check_exists()

    def decide(release: Release) -> bool:
        if release.hold:
            return False
        release.hold = Hold(release.who, release.time, reason)
        release.describe("hold", reason=reason)
        return True

    return store.log.change(decide)


def resume(store: Store, reason: str = "") -> bool:
    """Lift the hold. False if there was none."""
    store.check_exists()

    def decide(release: Release) -> bool:
        if not release.hold:
            return False
        release.hold = None
        release.describe("resume", reason=reason)
        return True

    return store.log.change(decide)


def _last_good(store: Store, release: Release, meant: str, passed_over: list[str]) -> Manifest:
    # If a build went live a moment ago, the version that was meant is no place to land.
    for version in release.before(meant if meant in release.published else release.live):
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
    is_any_allowed = forced and version not in release.deleting
    if not is_any_allowed and _kept(release, version) not in release.fallback:
        raise RefusedError(
            f"{version} is {release.state_of(version)}, not an earlier good version: "
            "add --force to go there all the same"
        )
    manifest = _usable(store, release, version)
    if version not in release.versions:  # only a damaged record knew that it was finished
        adopt(release, manifest)
    return manifest


def _usable(store: Store, release: Release, version: str) -> Manifest:
    with store.snapshot(version) as snapshot:
        manifest = snapshot.manifest
    return manifest if _may_verify_after_swap(release, manifest) else store.verify(version)


def _may_verify_after_swap(release: Release, target: Manifest) -> bool:
    return target.size > _VERIFIED_FIRST and target.version == release.rollback_target


def _kept(release: Release, version: str) -> str:
    if (name := release.name_of(version)) not in release.versions:
        kept = ", ".join(release.versions) or "none"
        raise NotFoundError(f"there is no version {version}; those kept are: {kept}")
    return name
