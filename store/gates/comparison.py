"""How a build differs from the live version in ways that no ordinary night does."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice

from ..errors import DamagedError
from ..log.objections import Gate, Objection
from ..snapshot import Snapshot
from ..store import Store
from ..version.contents import ENTRIES, FORGOTTEN, Field, Source, part_of, plain
from ..version.manifest import Manifest
from .fields import emptied, other_lengths, without_numbers

_SMALL_PART = 100  # keys; such a part may change in any way short of vanishing
_LANDMARKS, _RUN = 24, 12  # a part's keys are sampled in runs, which a bucket reads cheaply
_LEAST_SLIDE = 0.1  # even a window that has moved on altogether should hold a tenth as much
_ROLES = ("user", "item", "time", "event")


class Comparison:
    def __init__(self, store: Store, built: Manifest, live: Manifest) -> None:
        self._store, self.built, self.live = store, built, live
        # What has slid out of a `--since` window is not missed.
        self._slide = 1.0
        if live.timeline:
            self._slide = max(_LEAST_SLIDE, live.timeline.share_within(built.timeline))
        # Where either version's keys fall into no parts, only the wholes can be compared.
        self._parts = [*live.parts] if any(live.parts) and any(built.parts) else []

    def shrunken(self, least: float) -> Iterator[Objection]:
        for what, new, old in self._counts():
            if new < least * self._slide * old:
                slid = f", as --since has moved past {1 - self._slide:.0%} of its events"
                yield Objection(
                    Gate.MIN_SHARE,
                    f"it has {new:,} {what}, {new / old:.0%} of the live version's {old:,}; "
                    f"the least allowed is {least * self._slide:.0%}"
                    f"{slid if self._slide < 0.995 else ''}",
                )

    def replaced(self, least: float, used_to_it: list[str]) -> Iterator[Objection]:
        for prefix, (found, asked) in self._overlaps.items():
            has_vanished = prefix and prefix not in self.built.parts  # which `shrunken` tells
            if (
                found < least * self._slide * asked
                and prefix not in used_to_it
                and not has_vanished
            ):
                yield Objection(
                    Gate.MIN_OVERLAP,
                    f"it has {found:,} of a sample of {asked:,} of the live version's keys"
                    f"{_under(prefix)}; the least allowed is {least:.0%}",
                )

    def renewed(self) -> list[str]:
        return [prefix for prefix, (found, asked) in self._overlaps.items() if 2 * found < asked]

    def reshaped(self) -> Iterator[Objection]:
        built, live = self.built, self.live
        if built.newest_event and built.newest_event < (live.believable_newest_event or ""):
            text = f"it ends at {built.newest_event}, before the live version's {live.newest_event}"
            yield Objection(Gate.OLDER, text)
        for name in live.sources.keys() & built.sources.keys():
            yield from _other_columns(built.sources[name], live.sources[name])
        if built.value_type != live.value_type and built.keys and live.keys:
            text = f"its values are {built.value_type}, and the live version's {live.value_type}"
            yield Objection(Gate.VALUE_TYPE, text)
            return
        for prefix in self._parts or ([""] if live.parts.keys() == built.parts.keys() else []):
            old, new = live.parts.get(prefix), built.parts.get(prefix)
            if not (old and new):
                continue
            if not built.onto:  # a change set's own rows tell more
                yield from other_lengths(new, old, _under(prefix))
            if old.keys < _SMALL_PART:
                continue
            if change := _change(new.value, old.value, new.keys):
                yield Objection(Gate.FIELDS, f"its values{_under(prefix)} are {change}")
                continue
            for name, field in old.fields.items():
                # The entries of a list of items have just the members that the options ask for.
                is_optional = built.items is not None and name.startswith(ENTRIES)
                if name not in new.fields and is_optional:
                    continue
                if change := _change(new.fields.get(name), field, new.keys):
                    yield Objection(Gate.FIELDS, f"the field {name!r}{_under(prefix)} is {change}")

    def _counts(self) -> Iterator[tuple[str, int, int]]:
        built, live = self.built, self.live
        yield "keys", built.keys, live.keys
        for prefix in self._parts:
            old = live.parts[prefix].keys
            new = built.parts[prefix].keys if prefix in built.parts else 0
            if built.keys and (old >= _SMALL_PART or not new):
                yield f"keys{_under(prefix) or ' in no part'}", new, old
        if built.onto or live.onto:  # a change set's rows say nothing of the whole
            return
        if built.sources.keys() != live.sources.keys() or len(built.sources) > 1:
            yield "used rows", built.rows_used, live.rows_used
        for name, source in built.sources.items():
            if name in live.sources:
                of = f" of the input {name!r}" if name else " of the main input"
                what = f"used rows{of}" if name or len(built.sources) > 1 else "used rows"
                yield what, _used(source), _used(live.sources[name])
        if built.items is not None and live.items is not None:
            yield "items that can be recommended", built.items, live.items

    @cached_property
    def _overlaps(self) -> dict[str, tuple[int, int]]:
        """For each large part, how many keys of a sample of its live ones are still there."""
        live, overlaps = self.live, {}
        sizes = {prefix: live.parts[prefix].keys for prefix in self._parts} or {"": live.keys}
        with suppress(DamagedError):  # a rebuild is how a damaged version is replaced
            first = Snapshot.of_table(self._store.folder(live.version), live, live.tables[0])
            built = Snapshot(self._store.folder(self.built.version), self.built)
            for prefix in (prefix for prefix, keys in sizes.items() if keys >= _SMALL_PART):
                starts = [b"", *first.landmarks(prefix.encode(), _LANDMARKS)]
                keys = {key for at in starts for key, _ in islice(first.scan(prefix, at), _RUN)}
                if self._parts:
                    keys = {key for key in keys if part_of(key, live.parts) == prefix}
                found = sum(built.get(key) is not None for key in keys)
                overlaps[prefix] = found, len(keys)
        return overlaps


def _change(new: Field | None, old: Field, keys: int) -> str | None:
    if new is None:
        was_common = old.absent < 0.5 or (old.absent < 0.98 and (1 - old.absent) * keys > 20)
        return "gone" if was_common else None
    if change := emptied(new, old) or without_numbers(new, old):
        return change
    old_types, new_types = ({*filter(None, field.type.split("|"))} for field in (old, new))
    # A type that is rare among others comes and goes with the sample.
    is_other = new_types != old_types if len(old_types) == 1 else new_types.isdisjoint(old_types)
    if old_types and new_types and is_other:
        return f"of the type {new.type}, and {old.type} in the live version"
    return None


def _other_columns(new: Source, old: Source) -> Iterator[Objection]:
    for role in (role for role in _ROLES if role in new.guessed and old.columns):
        now, before = (source.columns.get(role, []) for source in (new, old))
        if {*map(plain, now)} - {*map(plain, before)} or (before and not now):
            taken, was = (" and ".join(map(repr, names)) or "no column" for names in (now, before))
            yield Objection(
                Gate.COLUMNS,
                f"it took {taken} for the {role}, and the live version {was}: "
                f"name the right one with --{role}"
                + (", or say none" if role in ("time", "event") else ""),
            )


def _used(source: Source) -> int:
    return source.used + source.skipped.get(FORGOTTEN, 0)


def _under(prefix: str) -> str:
    return f" under {prefix!r}" if prefix else ""
