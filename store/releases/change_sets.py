"""Rules for a version that is the live one with changes, so that no change set is skipped."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ..contents import Part, plain
from ..errors import NightkvError, RefusedError
from ..manifest import Manifest
from ..storage import Storage
from ..store import Store
from .record import Release


class Base(NamedTuple):
    folder: Storage
    manifest: Manifest


class Changes(NamedTuple):
    parts: dict[str, Part]
    added: int
    replaced: int
    removed: int
    absent: int  # keys to remove that were not there
    blank: int  # objects with no field filled
    misshapen: int  # vectors of another length than all that were there

    def __str__(self) -> str:
        absent = f"; {self.absent:,} to remove were not there" * bool(self.absent)
        given = f"{self.added:,} keys added, {self.replaced:,} replaced"
        return f"{given}, {self.removed:,} removed{absent}"


def doubts_about(changes: Changes, built: Manifest, base: Manifest) -> Iterator[str]:
    """Faults that touch too few keys for the gates on the whole version to see."""
    if built.newest_event and built.newest_event < (base.newest_event or ""):
        yield f"the changes end at {built.newest_event}, before the live version's newest event"
    if malformed := built.rows_skipped.get("malformed"):
        yield f"{malformed:,} of the changes are malformed, so their keys would stay stale"
    if (
        built.settings["parameters"].get("delete_when")
        and changes.blank
        and not changes.removed + changes.absent
    ):
        yield f"no row matches --delete-when, and {changes.blank:,} have nothing but a key"
    if changes.misshapen and base.keys > 1:
        yield f"{changes.misshapen:,} of the changes have another length than all live values"
    for name in built.sources.keys() & base.sources.keys():
        new, old = (each.sources[name].columns.get("key") for each in (built, base))
        if new and old and not {*map(plain, new)} & {*map(plain, old)}:
            yield f"the changes are keyed by {new[0]!r}, and the live version by {old[0]!r}"
    for prefix, part in changes.parts.items() if base.parts else ():
        if prefix not in base.parts:
            where = f"under {prefix!r}" if prefix else "outside its parts"
            yield f"the live version has no keys {where}"
        else:
            yield from _other_fields(part, base.parts[prefix])


def _other_fields(changes: Part, whole: Part) -> Iterator[str]:
    """A change replaces a whole value. Only fields that a side always has can be compared."""
    new, old = ({n: f for n, f in p.fields.items() if "." not in n} for p in (changes, whole))
    for name, field in old.items():
        if not field.absent and name not in new:
            yield f"the changes lack the field {name!r}"
        elif (
            name in new
            and field.type
            and new[name].type
            and not {*field.type.split("|")} & {*new[name].type.split("|")}
        ):
            yield f"the field {name!r} is a {new[name].type} in the changes, and not a {field.type}"
    if old and not any(field.absent for field in old.values()):
        for name in (name for name, field in new.items() if name not in old and not field.absent):
            yield f"only the changes have the field {name!r}: is it meant for --delete-when?"


def staged_and_skipped(store: Store, built: Manifest, release: Release) -> Iterator[str]:
    for name in release.versions if built.onto else ():
        if name != built.version and release.state_of(name) == "unpublished":
            with suppress(NightkvError):
                staged = store.whole_manifest(name)
                is_waiting = staged.onto == built.onto and not release.versions[name].objections
                if is_waiting and staged.inputs_not_in(built):
                    yield f"it lacks the changes of {name}, which is staged: publish that first"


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
