"""The gates that judge a change set by its own rows."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from ..log.objections import Gate, Objection
from ..storage import Storage
from ..version.contents import (
    EMPTY,
    ENTRIES,
    FORGOTTEN,
    LEADING_ZERO,
    NULL_MARKS,
    REPEATED_HEADER,
    Changes,
    Field,
    KeyForm,
    Part,
    plain,
)
from ..version.manifest import Manifest
from .fields import emptied, other_lengths, without_numbers

_NO_CHANGES = (EMPTY, REPEATED_HEADER, FORGOTTEN)  # reasons to skip a row that lose nothing
_TELLING_ROWS, _TELLING_KEYS = 20, 100  # of the changes, and of the live version


class Base(NamedTuple):
    folder: Storage
    manifest: Manifest


def change_set_objections(
    built: Manifest, base: Manifest, least_overlap: float
) -> Iterator[Objection]:
    """Faults that touch too few keys for the gates on the whole version to see."""
    changes = built.changes
    assert changes
    if changes.newest_event and changes.newest_event < (base.believable_newest_event or ""):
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
    if changes.unmatched:
        words = " or ".join(map(repr, changes.unmatched))
        advised = shlex.quote(",".join([deletes, *changes.unmatched]))
        text = f"some rows have {words}, and so delete nothing: give --delete-when {advised}"
        yield Objection(Gate.DELETE_WHEN, text)
    if (marks := built.counters.get(NULL_MARKS)) and (option := _option_for_nulls(base)):
        text = f"{marks:,} cells are the text \\N, and the live version was read with {option}"
        yield Objection(Gate.FIELDS, text)
    if changes.unknown:
        text = (
            f"{changes.unknown:,} values are marked as unchanged, and the live version lacks them"
        )
        yield Objection(Gate.UNCHANGED_VALUE, text)
    yield from _other_vectors(changes, base)
    if changes.replaced + changes.removed < least_overlap * changes.rows:
        yield from _other_spellings(changes, base)
    for name in built.sources.keys() & base.sources.keys():
        new, old = (each.sources[name].columns.get("key") for each in (built, base))
        if new and old and not {*map(_innermost, new)} & {*map(_innermost, old)}:
            text = f"the changes are keyed by {new[0]!r}, and the live version by {old[0]!r}"
            yield Objection(Gate.COLUMNS, text)
    if base.parts:  # format 1 has none
        yield from _other_parts(changes, base.parts)


def _option_for_nulls(base: Manifest) -> str | None:
    reading = base.settings.get("reading", {})
    if reading.get("escapes") in ("backslash", "quoted"):
        return f"--escapes {reading['escapes']}"
    if "\\N" in reading.get("placeholders", ()) and base.built_in_format >= 3:
        return "--placeholders"
    return None


def _innermost(columns: str) -> str:
    """A feed has the key of a table's export within an envelope, as in `after.id`."""
    return plain(",".join(name.rpartition(".")[2] for name in columns.split(",")))


def _other_vectors(changes: Changes, base: Manifest) -> Iterator[Objection]:
    # For bytes, every value's length is known, and not only a sample's.
    if changes.misshapen and base.keys > 1:
        text = f"{changes.misshapen:,} of the changes have another length than all live values"
        yield Objection(Gate.VECTOR_LENGTH, text)
        return
    for prefix, part in changes.parts.items():
        if prefix in base.parts:
            yield from other_lengths(part, base.parts[prefix])


def _other_spellings(changes: Changes, base: Manifest) -> Iterator[Objection]:
    """A night of nothing but new keys is ordinary, if they look like the old ones."""
    for prefix, new in changes.new_keys.items():
        part = base.parts.get(prefix)
        if not (part and part.form) or part.keys < _TELLING_KEYS or new.keys < _TELLING_ROWS:
            continue
        if difference := _difference(new, part.form):
            known = changes.replaced + changes.removed
            yield Objection(
                Gate.MIN_OVERLAP,
                f"the live version has {known:,} of the {changes.rows:,} changed keys, and the "
                f"others are spelled unlike its own: {difference}",
            )


def _difference(new: KeyForm, old: KeyForm) -> str | None:
    for mark, share in new.marks.items():
        if share > 0.5 and mark not in old.marks:
            return f"they have {mark}"
    for mark, share in old.marks.items():
        # Padded numbers lose their zero as they grow.
        if share > 0.99 and mark not in new.marks and mark != LEADING_ZERO:
            return f"they lack {mark}"
    if new.shortest < old.shortest == old.longest:
        return f"they are shorter than {old.shortest} characters"
    return None


def _other_parts(changes: Changes, whole: dict[str, Part]) -> Iterator[Objection]:
    are_updates = changes.replaced > 4 * changes.added
    for prefix, part in changes.parts.items():
        if prefix in whole:
            for text in _other_fields(part, whole[prefix], are_updates):
                yield Objection(Gate.FIELDS, text)
        else:
            where = f"under {prefix!r}" if prefix else "outside its parts"
            yield Objection(Gate.PARTS, f"the live version has no keys {where}")


def _other_fields(changes: Part, whole: Part, are_updates: bool) -> Iterator[str]:
    """A change replaces a whole value. Only fields that a side always has can be compared."""
    is_telling = changes.keys >= _TELLING_ROWS and whole.keys >= _TELLING_KEYS
    if is_telling and (loss := _loss(changes.value, whole.value, are_updates)):
        yield f"the changes' values are {loss}"
    for name, old in whole.fields.items():
        if (new := changes.fields.get(name)) is None:
            if _is_missed(name, changes, whole):
                yield f"the changes lack the field {name!r}"
        elif is_telling and (loss := _loss(new, old, are_updates)):
            yield f"in the changes the field {name!r} is {loss}"
        elif old.type and new.type and not {*old.type.split("|")} & {*new.type.split("|")}:
            yield f"the field {name!r} is a {new.type} in the changes, and not a {old.type}"
    if whole.members and not any(whole.fields[name].absent for name in whole.members):
        for name in changes.members:
            if name not in whole.fields and not changes.fields[name].absent:
                yield (
                    f"only the changes have the field {name!r}: name it with --delete-when if it "
                    "marks deletes, or else load the whole table with it"
                )


def _loss(new: Field, old: Field, are_updates: bool) -> str | None:
    if old.nulls and not are_updates:  # a new order has not been shipped yet
        return without_numbers(new, old)
    return emptied(new, old) or without_numbers(new, old)


def _is_missed(name: str, changes: Part, whole: Part) -> bool:
    """Whether the changes have the object in which the live version always has this field."""
    parent, is_entry = whole.parent_of(name), ENTRIES in name
    if parent is None:
        return not whole.fields[name].absent and bool(changes.value.type or not is_entry)
    is_always_there = whole.fields[name].absent <= (0 if is_entry else whole.fields[parent].nulls)
    return is_always_there and parent in changes.fields and bool(changes.fields[parent].type)
