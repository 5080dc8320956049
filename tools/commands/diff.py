"""`nightkv diff`."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import click

from ...store import Manifest, NotFoundError, Store
from ...store.diff.fields import WHOLE, Both, FieldChange
from ...store.diff.versions import Diff
from ...store.diff.versions import diff as compare
from ...store.limits import show_key
from ..console import show, show_json
from ..parameters import json_option, store_argument
from ..usage import command

_FIELDS_SHOWN = 100


@command()
@store_argument
@click.argument("before", required=False)
@click.argument("after", required=False)
@click.option(
    "--samples",
    type=click.IntRange(min=0),
    default=3,
    show_default=True,
    help="Keys to show of each kind.",
)
@json_option
def diff(store: Store, before: str | None, after: str | None, samples: int, as_json: bool) -> None:
    """Count and sample the keys that were added, removed and changed, and compare each field.

    AFTER is the live version by default, and BEFORE its rollback target.
    """
    state, after = store.state(), after or store.live()
    before = before or next(filter(None, [state.rollback_target, *state.published[1:]]), None)
    if before is None:
        raise NotFoundError("the live version has no earlier good one: name two versions")
    was, now = (store.manifest(store.name_of(name)) for name in (before, after))
    found = compare(store, was, now, samples)
    if as_json:
        show_json({"before": before, "after": after, **_as_json(found, was, now)})
        return
    counts = ", ".join(f"{count:,} {kind}" for kind, count in found.counts.items())
    show(f"{before} to {after}: {counts}")
    for line in _part_lines(found, was, now):
        show(line)
    if moved := found.movement:
        show(
            f"The lists of {moved.users:,} users in both kept {moved.overlap:.0%} of their items, "
            f"and {moved.same_first:.0%} kept their first."
        )
    for line in _sample_lines(found):
        show(line)


def _as_json(found: Diff, was: Manifest, now: Manifest) -> dict[str, Any]:
    samples = {
        kind: [{"key": _text(k), "before": _text(old), "after": _text(new)} for k, old, new in own]
        for kind, own in found.samples.items()
    }
    fields = {
        prefix: {name: asdict(change) for name, change in changes.items()}
        for prefix, changes in found.fields.items()
    }
    return {
        **found.counts,
        "samples": samples,
        "lists": found.movement and vars(found.movement),
        "parts": {"before": was.parts_as_json(), "after": now.parts_as_json()},
        "fields": fields,
    }


def _part_lines(found: Diff, was: Manifest, now: Manifest) -> Iterator[str]:
    if not (was.parts and now.parts):  # format 1 has none
        return
    for prefix in was.parts | now.parts:
        old, new = (m.parts[prefix].keys if prefix in m.parts else 0 for m in (was, now))
        yield f"part {prefix or '(keys with no prefix)'}: {old:,} to {new:,} keys"
        changes = found.fields.get(prefix, {})
        names = sorted(changes, key=lambda name: (name != WHOLE, not changes[name].changed))
        for name in names[:_FIELDS_SHOWN]:
            label = "values" if name == WHOLE else f"field {name}"
            yield f"  {label}: {'; '.join(_remarks(changes[name]))}"
        if len(names) > _FIELDS_SHOWN:
            yield f"  and {len(names) - _FIELDS_SHOWN:,} more fields, which --json gives"


def _remarks(change: FieldChange) -> Iterator[str]:
    was, now = ("absent" if kind is None else kind or "null" for kind in change.type)
    if was != now:
        yield f"{was} to {now}"
    yield f"changed in {_percent(change.changed)} of the keys"
    if any(change.nulls):
        yield "nulls " + " to ".join(_percent(1 if n is None else n) for n in change.nulls)
    if change.median != (None, None):
        yield f"median {_numbers(change.median)}"
    if change.median_where_changed not in ((None, None), change.median):
        yield f"where it changed, {_numbers(change.median_where_changed)}"


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"


def _numbers(both: Both[float | None]) -> str:
    return " to ".join("none" if number is None else f"{number:.10g}" for number in both)


def _sample_lines(found: Diff) -> Iterator[str]:
    for kind, changes in found.samples.items():
        for key, old, new in changes:
            yield f"{kind} {show_key(key)}"
            pairs = enumerate(zip(old or b"", new or b"", strict=False))
            shorter = min(len(old or b""), len(new or b""))
            start = max(0, next((at for at, (a, b) in pairs if a != b), shorter) - 30)
            for sign, value in (("-", old), ("+", new)):
                if value is not None:  # from just before they differ
                    yield f"  {sign} {'...' if start else ''}{show_key(value[start:])}"


def _text(data: bytes | None) -> str | None:
    return None if data is None else data[:4096].decode(errors="backslashreplace")
