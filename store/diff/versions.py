"""What changed between two versions, in one pass over both and in constant memory."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import batched, chain

lazy from msgspec import json

from ..model.keys import USER
from ..snapshot import Snapshot
from ..store import Store
from ..version.contents import part_of
from ..version.manifest import Manifest
from .fields import FieldChange, PartSamples, sample_size

type Pairs = Iterator[tuple[bytes, bytes]]
type Change = tuple[bytes, bytes | None, bytes | None]  # a key, and its value before and after
_RUN_BYTES = 1 << 20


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
    fields: dict[str, dict[str, FieldChange]] = field(default_factory=dict)  # by part


def diff(store: Store, before: Manifest, after: Manifest, samples: int = 5) -> Diff:
    result, moved = Diff(), Movement()
    lists = moved if before.has_lists and after.has_lists else None
    parts = _Parts(before, after)
    # With as many tables, each key is in the same one, which spares merging them all.
    is_alike = len(before.tables) == len(after.tables)
    for shard in range(len(after.tables)) if is_alike else [None]:
        olds, news = (_opened(store, manifest, shard).scan() for manifest in (before, after))
        _compare(parts.sampling(0, olds), parts.sampling(1, news), result, parts, lists, samples)
    result.fields = parts.changes()
    if moved.users:
        shares = (round(total / moved.users, 4) for total in (moved.overlap, moved.same_first))
        result.movement = Movement(moved.users, *shares)
    return result


class _Parts:
    """Samples of each part's values, taken as the two versions go by."""

    def __init__(self, before: Manifest, after: Manifest) -> None:
        self._manifests = before, after
        self._parts = before.parts | after.parts
        self._only = next(iter(self._parts), "")
        self._samples = defaultdict[str, PartSamples](lambda: PartSamples(before, after))

    def sampling(self, side: int, pairs: Pairs) -> Pairs:
        """It takes one of each run, so that the other pairs cost next to nothing."""
        manifest, choose = self._manifests[side], random.Random(0).choice

        def noted(run: tuple[tuple[bytes, bytes], ...]) -> Iterable[tuple[bytes, bytes]]:
            key, value = choose(run)
            self._of(key).values[side].add(value)
            return run

        largest = max(table.largest_value for table in manifest.tables)
        length = min(manifest.keys // sample_size(manifest), _RUN_BYTES // (largest + 1_000))
        return chain.from_iterable(map(noted, batched(pairs, max(1, length), strict=False)))

    def note(self, key: bytes, was: bytes | None, now: bytes) -> None:
        if was is None:
            self._of(key).added += 1
        else:
            self._of(key).changed.add((was, now))

    def changes(self) -> dict[str, dict[str, FieldChange]]:
        before, after = (manifest.parts for manifest in self._manifests)
        return {
            prefix: self._samples[prefix].changes(before[prefix], after[prefix])
            for prefix in self._parts
            if prefix in before and prefix in after
        }

    def _of(self, key: bytes) -> PartSamples:
        return self._samples[part_of(key, self._parts) if len(self._parts) > 1 else self._only]


def _opened(store: Store, manifest: Manifest, shard: int | None) -> Snapshot:
    folder = store.folder(manifest.version)
    if shard is None:
        return Snapshot(folder, manifest)
    return Snapshot.of_table(folder, manifest, manifest.tables[shard])


def _compare(
    olds: Pairs, news: Pairs, result: Diff, parts: _Parts, moved: Movement | None, samples: int
) -> None:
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
            if now is not None:
                parts.note(key, was, now)
            if counts[kind] <= samples:
                result.samples[kind].append((key, was, now))
        if moved and was and now and key.startswith(USER):
            moved.add(was, now)
    for kind, count in (counts | {"same": same}).items():
        result.counts[kind] += count
    result.samples = {kind: sorted(found)[:samples] for kind, found in result.samples.items()}
