"""What changed between two versions, in one pass over both and in constant memory."""

from collections.abc import Iterator
from dataclasses import dataclass, field

lazy from msgspec import json

from .contents import Field, Part
from .manifest import Manifest
from .model.keys import USER
from .snapshot import Snapshot
from .store import Store

type Pairs = Iterator[tuple[bytes, bytes]]
type Change = tuple[bytes, bytes | None, bytes | None]  # a key, and its value before and after


@dataclass
class Movement:
    """How far the users' lists moved, over the users that both versions have."""

    users: int = 0
    overlap: float = 0  # the mean share of a list's items that stayed in it
    same_first: float = 0  # the share of lists whose first item stayed first

    def add(self, before: bytes, after: bytes) -> None:
        """Until all are added, the shares are sums."""
        was, now = ([entry["item"] for entry in json.decode(value)] for value in (before, after))
        self.users += 1
        self.overlap += len({*was} & {*now}) / max(len(was), len(now)) if was or now else 1
        self.same_first += was[:1] == now[:1]


@dataclass
class Diff:
    counts: dict[str, int] = field(
        default_factory=lambda: dict.fromkeys(("added", "removed", "changed", "same"), 0)
    )
    samples: dict[str, list[Change]] = field(
        default_factory=lambda: {"added": [], "removed": [], "changed": []}
    )
    movement: Movement | None = None


def diff(store: Store, before: Manifest, after: Manifest, samples: int = 5) -> Diff:
    result, moved = Diff(), Movement()
    lists = moved if before.has_lists and after.has_lists else None
    # With as many tables, each key is in the same one, which spares merging them all.
    is_alike = len(before.tables) == len(after.tables)
    for shard in range(len(after.tables)) if is_alike else [None]:
        olds, news = (_opened(store, manifest, shard).scan() for manifest in (before, after))
        _compare(olds, news, result, lists, samples)
    if moved.users:
        shares = (round(total / moved.users, 4) for total in (moved.overlap, moved.same_first))
        result.movement = Movement(moved.users, *shares)
    return result


def _opened(store: Store, manifest: Manifest, shard: int | None) -> Snapshot:
    folder = store.folder(manifest.version)
    if shard is None:
        return Snapshot(folder, manifest)
    return Snapshot.of_table(folder, manifest, manifest.tables[shard])


def _compare(olds: Pairs, news: Pairs, result: Diff, moved: Movement | None, samples: int) -> None:
    counts, same = dict.fromkeys(result.samples, 0), 0
    old, new = next(olds, None), next(news, None)
    while old or new:
        if old == new and moved is None:  # by far the commonest
            old, new, same = next(olds, None), next(news, None), same + 1
            continue
        key, was, now = min(old[0] if old else new[0], new[0] if new else old[0]), None, None  # type: ignore[index]
        if old and old[0] == key:
            was, old = old[1], next(olds, None)
        if new and new[0] == key:
            now, new = new[1], next(news, None)
        if was == now:
            same += 1
        else:
            kind = "added" if was is None else "removed" if now is None else "changed"
            counts[kind] += 1
            if counts[kind] <= samples:
                result.samples[kind].append((key, was, now))
        if moved and was and now and key.startswith(USER):
            moved.add(was, now)
    for kind, count in (counts | {"same": same}).items():
        result.counts[kind] += count
    result.samples = {kind: sorted(found)[:samples] for kind, found in result.samples.items()}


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
