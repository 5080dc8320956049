"""What the person on call can do: publish, roll back, hold and resume."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from ..contents import InputInfo
from ..errors import DamagedError, NightkvError, NotFoundError, RefusedError
from ..manifest import Manifest
from ..store import Store
from .change_sets import check_base_is_live
from .record import Hold, KeptVersion, Release

PAST_DAMAGE = "(past a damaged record) "
# A rollback must take effect quickly. Servers keep its usual target verified, so if that is
# larger than this, it is made live first and verified afterwards.
_VERIFIED_FIRST = 128 << 20


@dataclass(frozen=True)
class Rollback:
    live: str
    withdrawn: list[str]
    held: bool
    passed_over: list[str]  # why each nearer target was unusable
    suspect_inputs: list[InputInfo] = field(default_factory=list)  # new in the withdrawn version


def publish(store: Store, version: str, reason: str = "") -> bool:
    """Make a kept version live, whatever gates or a hold say. False if it was live already."""
    built = store.verify(_kept(store.state(), version))

    def decide(release: Release) -> bool:
        name = _kept(release, version)
        if release.live == name:
            return False
        if release.state_of(name) == "unpublished":
            check_base_is_live(
                built, release, "build it again, or use `rollback --to` with --force"
            )
        release.make_live(name)
        release.newest_build = max(release.newest_build, release.versions[name].started)
        if release.last_build and release.name_of(release.last_build.version) == name:
            release.note_build("published", name)
        release.describe("publish", name, reason)
        return True

    return store.log.change(decide)


def rollback(
    store: Store, to: str | None = None, *, hold: bool = True, force: bool = False, reason: str = ""
) -> Rollback:
    """Withdraw the live version and return to the last good one, or to `to`.

    With `force`, `to` may be any finished version, and a damaged highest record is written past.
    """
    done, is_verified = _step_back(store, to, hold, force and to is not None, reason)
    while not is_verified:
        try:
            store.verify(store.name_of(done.live))
            break
        except (DamagedError, NotFoundError) as error:
            damaged = done
            try:
                if to is not None:
                    raise RefusedError("`nightkv rollback` without --to goes further back")
                done, is_verified = _step_back(store, None, hold, False, str(error), done.live)
            except RefusedError as refusal:
                raise NightkvError(
                    f"the rollback did not land on a sound version, so servers may still serve "
                    f"{done.withdrawn[0]}: {error}. Then: {refusal}"
                ) from None
            done = replace(
                done,
                withdrawn=damaged.withdrawn + done.withdrawn,
                passed_over=[*damaged.passed_over, str(error), *done.passed_over],
            )
    with suppress(NightkvError, IndexError):
        left, reached = map(store.whole_manifest, (done.withdrawn[0], done.live))
        done.suspect_inputs.extend(left.inputs_not_in(reached))
    return done


def _step_back(
    store: Store, to: str | None, hold: bool, forced: bool, reason: str, leaving: str | None = None
) -> tuple[Rollback, bool]:
    """Record one rollback. Also say whether every byte of its target was checked beforehand."""
    if not forced or not store.log.highest():
        store.state()
    meant = [leaving] if leaving else []  # what was live when the command was given

    def decide(release: Release) -> tuple[Rollback, bool]:
        meant.append(release.live or "")
        passed_over: list[str] = []
        past_damage = forced and _is_damaged(store, release.number - 1)
        if to is None:
            target = _last_good(store, release, release.name_of(meant[0]), passed_over)
        else:
            target = _chosen(store, release, release.name_of(to), forced)
        is_verified = not _is_vouched_for(release, target)
        withdrawn = []
        while release.live and release.live != target.version:
            withdrawn.append(release.live)
            release.withdraw_live()
            if target.version not in release.published:
                break
        if past_damage:
            withdrawn += _distrust_the_rest(store, release, target.version)
        release.make_live(target.version)
        if hold:
            release.hold = Hold(release.who, release.time, reason or f"rollback to {release.live}")
        release.describe("rollback", target.version, PAST_DAMAGE * past_damage + reason)
        return Rollback(target.version, withdrawn, bool(release.hold), passed_over), is_verified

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
        claim = release.building.pop(version, None)
        release.versions[version] = KeptVersion.of(
            manifest, claim.record if claim else release.number
        )
    return manifest


def _usable(store: Store, release: Release, version: str) -> Manifest:
    with store.snapshot(version) as snapshot:
        manifest = snapshot.manifest
    return manifest if _is_vouched_for(release, manifest) else store.verify(version)


def _is_vouched_for(release: Release, target: Manifest) -> bool:
    return target.size > _VERIFIED_FIRST and target.version == release.rollback_target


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
            release.versions[name] = KeptVersion.of(store.manifest(name), claim.record)
            release.versions[name].release = release.number - 1
            del release.building[name]
            finished.append(name)
    distrusted = [name for name in (*finished, *release.published) if name != target]
    release.live, release.fallback = None, []
    return distrusted


def _kept(release: Release, version: str) -> str:
    if (name := release.name_of(version)) not in release.versions:
        kept = ", ".join(release.versions) or "none"
        raise NotFoundError(f"there is no version {version}; those kept are: {kept}")
    return name
