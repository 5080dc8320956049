"""What a manifest says of a version's keys and values, and of the rows that they came from."""

import re
from dataclasses import dataclass, field

# Reasons for which rows are skipped.
EMPTY, REPEATED_HEADER, MALFORMED, FORGOTTEN = "empty", "repeated header", "malformed", "forgotten"
LEADING_ZERO = "a leading zero"
NULL_MARKS = "cells stored as the text \\N (if that means null, give --placeholders '\\N')"
ENTRIES = "[]"  # in a field's name, the entries of a list: `[].price`


@dataclass(frozen=True)
class Field:
    """A member of a part's JSON objects, as a sample of them has it."""

    type: str  # `number`, say, or `number|string`; empty if it is never filled
    nulls: float  # the share of objects in which it is absent, null or empty
    absent: float = 0
    length: int | None = None  # the commonest, if it holds bytes or lists of floats
    other_lengths: float = 0  # the share of those that have another
    numeric: float = 0  # the share of its strings that are numbers, as a CSV file's are

    def __str__(self) -> str:
        return f"{self.type or 'null'}" + (
            f", {self.nulls:.0%} null" if 0.005 <= self.nulls < 1 else ""
        )


@dataclass(frozen=True)
class KeyForm:
    """How a sample of a part's keys is spelled, after its prefix."""

    keys: int
    marks: dict[str, float]  # the share of keys with `capitals`, `a leading zero` and so on
    shortest: int
    longest: int


@dataclass(frozen=True)
class Part:
    """The keys that share a prefix. The part with the empty prefix has all the other keys."""

    keys: int
    value: Field  # the values as a whole
    fields: dict[str, Field] = field(default_factory=dict)
    form: KeyForm | None = None  # format 2 has none

    @property
    def members(self) -> tuple[str, ...]:
        """The names of the outermost fields."""
        return tuple(name for name in self.fields if self.parent_of(name) is None)

    def parent_of(self, name: str) -> str | None:
        above = name.rpartition(".")[0].removesuffix(ENTRIES)
        return above if above in self.fields else None


@dataclass(frozen=True)
class Changes:
    """What a change set did to its base."""

    parts: dict[str, Part]  # of its own rows
    added: int
    replaced: int
    removed: int
    absent: int  # keys to remove that were not there
    blank: int  # objects with no field filled
    misshapen: int  # vectors of another length than all that were there
    newest_event: str | None = None
    unmatched: list[str] = field(default_factory=list)  # words for delete that were not taken so
    kept: int = 0  # values that were marked as unchanged
    unknown: int = 0  # those so marked that the base lacks
    new_keys: dict[str, KeyForm] = field(default_factory=dict)  # those that it lacks, by part

    @property
    def rows(self) -> int:
        return self.added + self.replaced + self.removed + self.absent

    def __str__(self) -> str:
        done = f"{self.added:,} keys added, {self.replaced:,} replaced, {self.removed:,} removed"
        if self.absent:
            done += f"; {self.absent:,} to remove were not there"
        if self.kept:
            done += f"; {self.kept:,} marked as unchanged, and kept"
        return done


@dataclass(frozen=True)
class InputInfo:
    """One input file. Of its `rows`, all but those `skipped` (by reason) were used."""

    path: str
    size: int
    checksum: str
    rows: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    name: str = ""
    latest: int | None = None  # its latest time, in epoch seconds
    table: str | None = None  # the Delta table that it belongs to, as PATH@VERSION
    depth: int | None = None  # of the folder that was named, if partitions below it count
    known: float | None = None  # the share of its rows whose item the catalogue has

    @property
    def used(self) -> int:
        return self.rows - sum(self.skipped.values())


@dataclass(frozen=True)
class Source:
    """One named input, over all its files. The main input's name is empty."""

    files: int
    size: int
    rows: int
    used: int
    skipped: dict[str, int] = field(default_factory=dict)
    columns: dict[str, list[str]] = field(default_factory=dict)  # the names taken for each role
    guessed: list[str] = field(default_factory=list)  # the roles for which no option named one
    tables: list[str] = field(default_factory=list)  # Delta tables, as PATH@VERSION


@dataclass(frozen=True)
class Timeline:
    """When a version's events happened. Times are epoch seconds."""

    doubtful: int = 0  # events far beyond all others, or in the future
    doubtful_after: int = 0
    window: int | None = None  # the length of a sliding `--since`
    start: int = 0  # of that window
    percentiles: list[int] = field(default_factory=list)  # of the times within it

    def share_within(self, later: Timeline | None) -> float:
        """How many of these events a later version's window still holds, if it is as long."""
        if not (later and self.percentiles and later.window == self.window):
            return 1
        if later.start <= self.start:
            return 1
        return sum(time >= later.start for time in self.percentiles) / len(self.percentiles)


@dataclass(frozen=True)
class Serving:
    """What a server must know of a version's model."""

    items: int
    top: int
    blend: float = 0
    repeat: float = 0
    facets: list[str] = field(default_factory=list)
    has_groups: bool = False
    has_orders: bool = False
    has_visitors: bool = False
    hide_from: str | None = None  # a store in the same root

    @property
    def longest(self) -> int:
        """How far a list goes."""
        return max(100, self.top)


def part_of(key: bytes, parts: dict[str, Part]) -> str:
    return next((prefix for prefix in parts if prefix and key.startswith(prefix.encode())), "")


def plain(name: str) -> str:
    """A name without the case, spacing and punctuation in which people's files differ."""
    return re.sub(r"[\W_]", "", name).casefold() or name
