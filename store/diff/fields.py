"""How each field of a part changed between two versions, from samples of its values."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from statistics import median
from typing import Any

lazy from msgspec import DecodeError

from ..table.json_values import as_python
from ..version.contents import ENTRIES, Part
from ..version.manifest import Manifest, ValueType

WHOLE = ""  # as a field's name, the value itself
type Both[T] = tuple[T, T]  # before and after
_MOST, _FEWEST, _BYTES = 5_000, 100, 4 << 20  # of a sample


@dataclass(frozen=True)
class FieldChange:
    changed: float  # the share of the keys that both versions have
    type: Both[str | None]  # None if the version has no such field
    nulls: Both[float | None]
    median: Both[float | None]
    median_where_changed: Both[float | None]


class Sample[T]:
    """Each entry is as likely as any other to stay."""

    def __init__(self, size: int) -> None:
        self.entries: list[T] = []
        self.seen = 0
        self._size = size
        self._random = random.Random(0).random

    def add(self, entry: T) -> None:
        self.seen += 1
        if len(self.entries) < self._size:
            self.entries.append(entry)
        elif (place := int(self._random() * self.seen)) < self._size:
            self.entries[place] = entry


class PartSamples:
    def __init__(self, before: Manifest, after: Manifest) -> None:
        self._types = before.value_type, after.value_type
        size = min(map(sample_size, (before, after)))
        self.values: Both[Sample[bytes]] = Sample(size), Sample(size)
        self.changed: Sample[Both[bytes]] = Sample(size)
        self.added = 0

    def changes(self, old: Part, new: Part) -> dict[str, FieldChange]:
        described = [{WHOLE: part.value} | part.fields for part in (old, new)]
        names = [name for name in described[0] | described[1] if ENTRIES not in name]
        medians = [
            _medians(self._fields(side, value) for value in sample.entries)
            for side, sample in enumerate(self.values)
        ]
        counts, where_changed = self._compared()
        sampled = max(1, len(self.changed.entries))
        share = self.changed.seen / max(1, new.keys - self.added) / sampled
        changes = {}
        for name in names:
            was, now = (fields.get(name) for fields in described)
            changes[name] = FieldChange(
                round(counts[name] * share, 6),
                (was.type if was else None, now.type if now else None),
                (was.nulls if was else None, now.nulls if now else None),
                (medians[0].get(name), medians[1].get(name)),
                (where_changed[0].get(name), where_changed[1].get(name)),
            )
        return changes

    def _compared(self) -> tuple[Counter[str], Both[dict[str, float]]]:
        """In how many sampled values each field changed, and its medians in those."""
        counts, olds, news = Counter[str](), [], []
        for before, after in self.changed.entries:
            was, now = self._fields(0, before), self._fields(1, after)
            names = {WHOLE, *(name for name in was | now if _differ(was.get(name), now.get(name)))}
            counts.update(names)
            olds.append({name: was.get(name) for name in names})
            news.append({name: now.get(name) for name in names})
        return counts, (_medians(olds), _medians(news))

    def _fields(self, side: int, value: bytes) -> dict[str, Any]:
        return dict(_flattened(WHOLE, _decoded(value, self._types[side])))


def sample_size(manifest: Manifest) -> int:
    return max(_FEWEST, min(_MOST, _BYTES * manifest.keys // max(1, manifest.size)))


def _decoded(value: bytes, value_type: ValueType) -> Any:
    with suppress(DecodeError, RecursionError):  # a number may be out of range
        return as_python(value, value_type)
    return value


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    yield name, value
    if type(value) is dict:
        for member, inner in value.items():
            yield from _flattened(f"{name}.{member}" if name else member, inner)


def _differ(old: Any, new: Any) -> bool:
    return bool(old != new) or (type(old) is bool) != (type(new) is bool)


def _medians(rows: Iterable[dict[str, Any]]) -> dict[str, float]:
    """Of the fields that mostly hold numbers. From a CSV file those are strings."""
    filled = defaultdict(list)
    for fields in rows:
        for name, value in fields.items():
            if type(value) in (int, float, str) and value != "":
                filled[name].append(value)
    numbers = {name: _numbers(values) for name, values in filled.items()}
    return {n: median(found) for n, found in numbers.items() if 2 * len(found) > len(filled[n])}


def _numbers(values: list[Any]) -> list[float]:
    numbers = []
    for value in values:
        try:
            numbers.append(float(value))
        except ValueError, OverflowError:
            continue
    return list(filter(math.isfinite, numbers))
