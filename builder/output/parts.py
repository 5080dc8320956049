"""Counts a version's keys by part as they are written, and learns their fields from a sample."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import polars as pl

from ...store.version.contents import ENTRIES, Field, Part
from ...store.version.manifest import ValueType
from ..inputs.nulls import UNFILLED
from ..rows.batches import Frames, detached
from ..rows.memory import CHUNK
from .key_forms import form_of

_MOST_PARTS = 16
_PART_NAME = re.compile(rb"(?![^/]*\d{3})[A-Za-z_][\w.=:-]{0,40}/")  # a word, and no ID or date
_SAMPLE_VALUES, _SAMPLE_BYTES, _FEWEST = 2_000, 400_000, 50
_DEPTH = 3
_NUMBER = re.compile(r" *[-+]?[\d.,]*\d(?:[eE][-+]?\d*)? *").fullmatch
_UNNAMED = "/"  # stands for prefixes that are no names, and so rules parts out
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", bytes: "bytes"}
_TYPES |= {list: "array", dict: "object"}


@dataclass
class Shape:
    """What some JSON values look like. Those of several tables add up."""

    values: int = 0
    types: Counter[str] = field(default_factory=Counter)  # of those that are filled
    members: dict[str, Shape] = field(default_factory=dict)
    lengths: Counter[int] = field(default_factory=Counter)  # of those that may be vectors
    numeric: int = 0  # of the strings

    @classmethod
    def of(cls, values: list[Any], depth: int = _DEPTH) -> Shape:
        filled = [value for value in values if _is_filled(value)]
        members = defaultdict(list)
        if depth:
            for value in filled:
                if type(value) is dict:
                    for name, member in value.items():
                        members[name].append(member)
                elif type(value) is list and type(value[0]) is dict:
                    members[ENTRIES] += value
        types = Counter(map(_TYPES.__getitem__, map(type, filled)))
        shapes = {name: cls.of(member, depth - 1) for name, member in members.items()}
        vectors = filter(_is_vector, filled) if types["array"] or types["bytes"] else ()
        numeric = sum(type(value) is str and bool(_NUMBER(value)) for value in filled)
        return cls(len(values), types, shapes, Counter(map(len, vectors)), numeric)

    def add(self, other: Shape) -> None:
        self.values += other.values
        self.types += other.types
        self.lengths += other.lengths
        self.numeric += other.numeric
        for name, member in other.members.items():
            self.members.setdefault(name, Shape()).add(member)

    def as_field(self, among: int) -> Field:
        filled = self.types.total()
        usual = sorted(kind for kind, count in self.types.items() if count >= filled / 20)
        nulls, absent = (round(1 - count / among, 4) for count in (filled, self.values))
        if 2 * self.lengths.total() <= filled:
            numeric = round(self.numeric / max(1, self.types["string"]), 4)
            return Field("|".join(usual), nulls, absent, numeric=numeric)
        [(length, count)] = self.lengths.most_common(1)
        others = round(1 - count / self.lengths.total(), 4)
        return Field("|".join(usual), nulls, absent, length, others)

    def fields(self, among: int, above: str = "") -> Iterator[tuple[str, Field]]:
        """Nested ones have dotted names. An object keyed by items, say, has no fields."""
        present = sum(member.values for member in self.members.values())
        if len(self.members) > 20 and present < len(self.members) * self.types.total() / 5:
            return
        for name, member in self.members.items():
            if name == ENTRIES:
                yield from member.fields(member.values, f"{above.removesuffix('.')}{ENTRIES}.")
            else:
                yield above + name, member.as_field(among)
                yield from member.fields(among, f"{above}{name}.")


class Count(NamedTuple):
    """One table's share of a part."""

    keys: int
    shape: Shape
    sample: list[bytes]  # of its keys


type Counts = dict[str, Count]  # by prefix


class PartCounter:
    """For one table. Without `prefixes`, they are found among the keys."""

    def __init__(self, prefixes: Sequence[str] | None, value_type: ValueType, tables: int) -> None:
        self._finds = prefixes is None
        self._prefixes = [prefix.encode() for prefix in prefixes or ()]
        self._value_type, self._tables = value_type, tables
        self._keys = Counter[str]()
        self._samples: dict[str, pl.DataFrame] = {}

    def counting(self, frames: Iterable[pl.DataFrame]) -> Frames:
        for frame in frames:
            self.add(frame)
            yield frame

    def add(self, rows: pl.DataFrame) -> None:
        """With the columns `key`, `value` and `hash`, in order of key."""
        if self._finds:
            self._find_prefixes(rows["key"])
        for prefix in self._prefixes:
            inside = rows["key"].bin.starts_with(prefix)
            self._add(prefix.decode(), rows.filter(inside))
            rows = rows.filter(~inside)
        self._add("", rows)

    def result(self) -> Counts:
        return {prefix: self._count(prefix) for prefix in self._keys}

    def _find_prefixes(self, keys: pl.Series) -> None:
        keys = keys.filter(keys.bin.contains(b"/"))
        while len(keys) and len(self._prefixes) <= _MOST_PARTS:
            prefix = keys[0][: keys[0].index(b"/") + 1]
            if not _PART_NAME.fullmatch(prefix):
                self._finds = False  # these are not names, so no later one is taken for one
                self._keys[_UNNAMED] = 0
                return
            if prefix not in self._prefixes:
                self._prefixes.append(prefix)
            keys = keys.filter(~keys.bin.starts_with(prefix))

    def _add(self, prefix: str, rows: pl.DataFrame) -> None:
        """The sample is of the least hashes, so it doesn't depend on where frames end."""
        if rows.is_empty():
            return
        self._keys[prefix] += len(rows)
        ranks, wanted = rows["hash"] % (1 << 48), max(_FEWEST, _SAMPLE_VALUES // self._tables)
        chosen = ranks <= ranks.bottom_k(wanted).max()
        new = pl.DataFrame([c.filter(chosen) for c in (rows["key"], rows["value"], ranks)])
        sample = pl.concat([self._samples.get(prefix, new.clear()), new]).sort("hash").head(wanted)
        sizes = sample["value"].bin.size().cast(pl.Int64).cum_sum()
        fitting = max(
            (sizes <= _SAMPLE_BYTES // self._tables).sum(),
            min(_FEWEST, (sizes <= CHUNK).sum()),
            1,
        )
        self._samples[prefix] = detached(sample.head(int(fitting)))

    def _count(self, prefix: str) -> Count:
        if (sample := self._samples.get(prefix)) is None:
            return Count(self._keys[prefix], Shape(), [])
        shape = Shape.of(list(map(self._decoded, sample["value"])))
        return Count(self._keys[prefix], shape, sample["key"].to_list())

    def _decoded(self, value: bytes) -> Any:
        if self._value_type == "json" and len(value) <= CHUNK:
            with suppress(msgspec.DecodeError, RecursionError):  # a number may be out of range
                return msgspec.json.decode(value)
        return value[:10].decode(errors="replace") if self._value_type == "text" else value


def parts_of(tables: list[Counts]) -> dict[str, Part]:
    prefixes = sorted({prefix for table in tables for prefix in table})
    are_names = len(prefixes) <= _MOST_PARTS and _UNNAMED not in prefixes
    counts = defaultdict[str, list[Count]](list)
    for prefix in prefixes:
        counts[prefix if are_names else ""] += [
            table[prefix] for table in tables if prefix in table
        ]
    return {
        prefix: _part(prefix, own) for prefix, own in counts.items() if any(c.keys for c in own)
    }


def _part(prefix: str, counts: list[Count]) -> Part:
    shape = Shape()
    for count in counts:
        shape.add(count.shape)
    keys = [key.removeprefix(prefix.encode()) for count in counts for key in count.sample]
    return Part(
        sum(count.keys for count in counts),
        shape.as_field(shape.values),
        dict(shape.fields(shape.values)),
        form_of(keys),
    )


def _is_vector(value: Any) -> bool:
    """A list of whole numbers is likelier to hold IDs."""
    return type(value) is bytes or (type(value) is list and float in map(type, value))


def _is_filled(value: Any) -> bool:
    if type(value) is str:
        return value not in UNFILLED
    return bool(value) or type(value) in (bool, int, float)
