"""The columns that a job asks for, and the names in a file that could stand for them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple

import polars as pl

from ...store.version.contents import plain
from ..errors import InputError
from ..options import PLACEHOLDERS, InputOptions
from .nulls import is_given

LINE = "__line"  # where a row stands in its file
type Kind = Literal["text", "id", "time", "number", "key", "any", "json", "rest"]
_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")


class Condition(NamedTuple):
    """A role's text is one of these words, but for case and spaces. `*` is any but a null."""

    role: str
    words: tuple[str, ...]

    def found(self, rows: pl.DataFrame) -> pl.Series:
        return rows[self.role].fill_null("").str.strip_chars().str.to_lowercase()

    def holds(self, rows: pl.DataFrame) -> pl.Series:
        if self.words == ("*",):
            return is_given(rows[self.role])
        return self.found(rows).is_in(self.words)


@dataclass(frozen=True)
class Column:
    """A column that a job asks for. It arrives under the name `role`, with null for no value.

    `text` is a string; `id` is too, with `42.0` read as `42`; `time` is epoch seconds; `number`
    is a float; `key` is exact text or bytes; `any` is what the file has; `json` is too, but leaves
    a JSON file's values as they are written; `rest` is all the columns that no other takes.
    A name such as `a,b` joins columns: with `:` for a `key`, and as a JSON object for a value.
    """

    role: str
    kind: Kind = "text"
    name: str | None = None  # in the file; by default the role, or one of the usual names
    usual: tuple[str, ...] = ()  # groups of names, likeliest first; spaces part a group's names
    required: bool = True
    _: KW_ONLY
    weak: tuple[str, ...] = ()  # further groups, whose names often mean something else
    known: frozenset[str] = frozenset()  # values by which to tell the column
    if_absent: str = ""  # what follows from that, for the report. It must then be so in all files
    longest: int | None = None  # in bytes; a row with more is malformed
    skip_empty: bool = False  # skip the rows in which it has no value
    placeholders: bool | tuple[str, ...] = False  # those of the options mean no value; or these
    is_subject: bool = False  # it says whose row this is, as `nightkv forget` must know
    keeps_forgotten: bool = False  # the job itself leaves out those whom `forget` was given
    stays: bool = False  # it is among the `rest` too
    unless: Condition | None = None  # a file may lack the column if this holds in all its rows
    members: tuple[str, ...] = ()  # the names that a value's members have had so far
    is_sampled: bool = False  # each file's account keeps some of its values

    @property
    def groups(self) -> list[list[str]]:
        """A group's place here is the rank of its names."""
        groups = [group.split() for group in (*self.usual, *self.weak)]
        return [[self.name]] if self.name else groups or [[self.role]]

    @property
    def is_needed(self) -> bool:
        return self.kind != "rest" and (self.required or bool(self.name))

    @property
    def is_object(self) -> bool:
        """Whether it may join several columns into one value."""
        return self.kind == "rest" or (self.kind in ("any", "json") and "," in (self.name or ""))

    def words_for_null(self, options: InputOptions) -> tuple[str, ...]:
        if self.placeholders is True:
            return PLACEHOLDERS if options.placeholders is None else options.placeholders
        return self.placeholders or ()

    def is_weak(self, rank: float) -> bool:
        return not self.name and rank >= max(1, len(self.usual))

    def missing(self, names: Iterable[str], advice: str = "") -> InputError:
        names, parts = list(names), (self.name or "").split(",")
        name = next((part for part in parts if not Names(names).find(part)), self.name)
        what = f"no column {name!r}" if name else f"no {self.role} column by a usual name"
        listed = ", ".join(repr(name[:40]) for name in names[:30])
        return InputError(
            f"there is {what} among {listed}: name it with --{self.role.split()[0]}{advice}"
        )


class Pick(NamedTuple):
    """Where a file has a role's values."""

    names: tuple[str, ...]  # the first with a value counts: a list's entry, then its whole row
    clock: str | None = None  # the time of day, if the names give only the date
    is_joined: bool = False  # all the names count, as the parts of a key or of an object

    @property
    def sources(self) -> list[str]:
        return [*self.names, self.clock] if self.clock else list(self.names)

    def __str__(self) -> str:
        return ("," if self.is_joined else " or ").join(self.names) + (
            f" + {self.clock}" if self.clock else ""
        )


class Names:
    """A file's names, looked up without regard to case, spaces, punctuation and nesting."""

    def __init__(self, names: Iterable[str], unnested: str | None = None) -> None:
        self._unnested = f"{unnested}."
        self._whole, self._last = (
            defaultdict[str, list[str]](list),
            defaultdict[str, list[str]](list),
        )
        for name in names:
            self._whole[simple(name)].append(name)
            if "." in name:
                self._last[simple(name.rpartition(".")[2])].append(name)

    def candidates(self, column: Column) -> Iterator[tuple[int, Pick]]:
        """With the rank of each."""
        if column.kind == "time" and column.name and not self.find(column.name):
            dates, clocks = (self.find(name) for name in column.name.partition(",")[::2])
            yield from ((0, Pick(date.names, clock.names[0])) for date in dates for clock in clocks)
        for rank, group in enumerate(column.groups):
            if column.kind in ("key", "any", "json") and self.joins(group[0]):
                parts = [self.find(name.strip()) for name in group[0].split(",")]
                if all(len(found) == 1 for found in parts):
                    yield rank, Pick(tuple(found[0].names[0] for found in parts), is_joined=True)
                continue
            picks = dict.fromkeys(pick for name in group for pick in self.find(name))
            # A nested name counts only if the row itself has none of the group.
            whole = [p for p in picks if simple(p.names[-1]) in map(simple, group)]
            yield from ((rank, pick) for pick in whole or picks)

    def joins(self, name: str) -> bool:
        """A column that really has a comma in its name wins."""
        return "," in name and not any("," in pick.names[0] for pick in self.find(name))

    def find(self, name: str) -> list[Pick]:
        whole, nested = self._whole.get(simple(name), []), self._last.get(simple(name), [])
        found = [name] if name in whole else whole
        entries = [each for each in nested if each.startswith(self._unnested)]
        outside = found or [each for each in nested if each not in entries]
        if len(entries) == len(outside) == 1:
            return [Pick((*entries, *outside))]
        return [Pick((each,)) for each in found or entries or outside]

    def suffice_for(self, columns: Iterable[Column]) -> bool:
        needed = (column for column in columns if column.is_needed and not column.unless)
        return all(any(self.candidates(column)) for column in needed)


def simple(name: str) -> str:
    return plain(_RECBOLE_TYPE.sub("", name))
