"""The gates that judge a change set by its own rows."""

from collections.abc import Iterator
from typing import NamedTuple

from ..contents import EMPTY, FORGOTTEN, REPEATED_HEADER, Part, plain
from ..manifest import Manifest
from ..storage import Storage
from .objections import Gate, Objection

_NO_CHANGES = (EMPTY, REPEATED_HEADER, FORGOTTEN)  # reasons to skip a row that lose nothing


class Base(NamedTuple):
    folder: Storage
    manifest: Manifest


def change_set_objections(built: Manifest, base: Manifest) -> Iterator[Objection]:
    """Faults that touch too few keys for the gates on the whole version to see."""
    changes = built.changes
    assert changes
    if changes.newest_event and changes.newest_event < (base.newest_event or ""):
        text = f"the changes end at {changes.newest_event}, before the live version's newest event"
        yield Objection(Gate.OLDER, text)
    for reason, rows in built.rows_skipped.items():
        if reason not in _NO_CHANGES:
            text = f"{rows:,} of the changes were skipped ({reason}), so keys would stay stale"
            yield Objection(Gate.SKIPPED_ROWS, text)
    deletes = built.settings["parameters"].get("delete_when")
    if deletes and changes.blank and not changes.removed + changes.absent:
        text = f"no row matches --delete-when, and {changes.blank:,} have nothing but a key"
        yield Objection(Gate.DELETE_WHEN, text)
    if changes.misshapen and base.keys > 1:
        text = f"{changes.misshapen:,} of the changes have another length than all live values"
        yield Objection(Gate.VECTOR_LENGTH, text)
    for name in built.sources.keys() & base.sources.keys():
        new, old = (each.sources[name].columns.get("key") for each in (built, base))
        if new and old and not {*map(plain, new)} & {*map(plain, old)}:
            text = f"the changes are keyed by {new[0]!r}, and the live version by {old[0]!r}"
            yield Objection(Gate.COLUMNS, text)
    if base.parts:  # format 1 has none
        yield from _other_parts(changes.parts, base.parts)


def _other_parts(changed: dict[str, Part], whole: dict[str, Part]) -> Iterator[Objection]:
    for prefix, part in changed.items():
        if prefix in whole:
            yield from (Objection(Gate.FIELDS, text) for text in _other_fields(part, whole[prefix]))
        else:
            where = f"under {prefix!r}" if prefix else "outside its parts"
            yield Objection(Gate.PARTS, f"the live version has no keys {where}")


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
