"""What changed between two versions, in one pass over both and in constant memory."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import orjson

from .contents import Field, Part
from .manifest import Manifest
from .model.keys import USER
from .snapshot import Snapshot

Change = tuple[bytes, bytes | None, bytes | None]  # a key, and its value before and after


@dataclass
class Movement:
    """How far the users' lists moved, over the users that both versions have."""

    users: int = 0
    overlap: float = 0  # the mean share of a list's items that stayed in it
    same_first: float = 0  # the share of lists whose first item stayed first


@dataclass
class Diff:
    counts: dict[str, int] = field(
        default_factory=lambda: dict.fromkeys(("added", "removed", "changed", "same"), 0)
    )
    samples: dict[str, list[Change]] = field(
        default_factory=lambda: {"added": [], "removed": [], "changed": []}
    )
    movement: Movement | None = None


def diff(before: Snapshot, after: Snapshot, samples: int = 5) -> Diff:
    result, moved = Diff(), Movement()
    has_lists = before.manifest.has_lists and after.manifest.has_lists
    for key, old, new in side_by_side(before, after):
        kind = kind_of(old, new)
        result.counts[kind] += 1
        if kind != "same" and result.counts[kind] <= samples:
            result.samples[kind].append((key, old, new))
        if has_lists and old and new and key.startswith(USER):
            was, now = ([entry["item"] for entry in orjson.loads(value)] for value in (old, new))
            moved.users += 1
            moved.overlap += len({*was} & {*now}) / max(len(was), len(now)) if was or now else 1
            moved.same_first += was[:1] == now[:1]
    if moved.users:
        shares = (round(total / moved.users, 4) for total in (moved.overlap, moved.same_first))
        result.movement = Movement(moved.users, *shares)
    return result


def part_changes(before: Manifest, after: Manifest) -> Iterator[str]:
    """Each part's keys, and the fields that have changed. A version of format 1 has no parts."""
    for prefix in before.parts | after.parts if before.parts and after.parts else ():
        old, new = (m.parts.get(prefix) or Part(0, Field("", 1)) for m in (before, after))
        yield f"part {prefix or '(keys with no prefix)'}: {old.keys:,} to {new.keys:,} keys"
        olds, news = (
            {"values": part.value} | {f"field {n}": f for n, f in part.fields.items()}
            for part in (old, new)
        )
        for name in olds | news if old.keys and new.keys else ():
            was, now = (str(fields.get(name, "absent")) for fields in (olds, news))
            if was != now:
                yield f"  {name}: {was} to {now}"


def kind_of(old: bytes | None, new: bytes | None) -> str:
    return (
        "added"
        if old is None
        else "removed"
        if new is None
        else "same"
        if old == new
        else "changed"
    )


def side_by_side(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    olds, news = before.scan(), after.scan()
    old, new = next(olds, None), next(news, None)
    while old or new:
        key = min(pair[0] for pair in (old, new) if pair)
        was = now = None
        if old and old[0] == key:
            was, old = old[1], next(olds, None)
        if new and new[0] == key:
            now, new = new[1], next(news, None)
        yield key, was, now
