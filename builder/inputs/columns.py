"""Which of a file's columns a job means."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

import polars as pl

from ...store.contents import plain
from ..errors import InputError

__all__ = ["JSON", "LINE", "Column", "Selection", "plain", "with_nested"]

LINE = "__line"  # where a row stands in its file
JSON = "__json"  # text that is known to be JSON

Kind = Literal["text", "id", "time", "number", "key", "any"]


@dataclass(frozen=True)
class Column:
    """A column that a job asks for. It arrives under the name `role`.

    `text` is a string; `id` is too, with `42.0` read as `42`; `time` is epoch seconds; `number`
    is a float; `key` is exact text or bytes; `any` is what the file has. Empty cells are null.
    """

    role: str
    kind: Kind = "text"
    name: str | None = None  # in the file; by default the role, or one of the usual names
    usual: tuple[str, ...] = ()  # groups of names, likeliest first; spaces part a group's names
    required: bool = True
    longest: int | None = None  # in bytes; a row with more is malformed
    is_subject: bool = False  # it says whose row this is, for `nightkv forget`

    @property
    def candidates(self) -> list[list[str]]:
        return [[self.name]] if self.name else [g.split() for g in self.usual] or [[self.role]]

    def find(self, names: Collection[str]) -> str | None:
        if self.name in names:
            return self.name
        for group in self.candidates:
            wanted = set(map(plain, group))
            found = [name for name in names if plain(name) in wanted]
            # In nested JSON, `aid` also finds `events.aid`.
            found = found or [name for name in names if plain(name.rpartition(".")[2]) in wanted]
            if len(found) > 1:
                raise InputError(
                    f"{' and '.join(map(repr, found))} could each be the {self.role} column: "
                    f"choose with --{self.role}"
                )
            if found:
                return found[0]
        return None

    def likelier_than(self, found: str | None) -> list[str]:
        """The names that would have been preferred to the one that was found."""
        own = {plain(found), plain(found.rpartition(".")[2])} if found else set()
        better = takewhile(lambda group: own.isdisjoint(map(plain, group)), self.candidates)
        return [name for group in better for name in group]

    def missing(self, names: Iterable[str], advice: str = "") -> InputError:
        what = f"no column {self.name!r}" if self.name else f"no {self.role} column by a usual name"
        listed = ", ".join(repr(name[:40]) for name in list(names)[:30])
        return InputError(f"there is {what} among {listed}: name it with --{self.role}{advice}")


@dataclass(frozen=True)
class Selection:
    """The columns to read. With none, all are read under their own names."""

    columns: tuple[Column, ...] = ()
    rest: bool = False

    @property
    def takes_all(self) -> bool:
        return self.rest or not self.columns

    @property
    def has_subject(self) -> bool:
        return any(column.is_subject for column in self.columns)

    def resolve(self, names: Collection[str]) -> dict[str, str]:
        """The file's name for each role that it has."""
        found = {column.role: column.find(names) for column in self.columns if column.name}
        # A column that was named for one role is not guessed for another.
        free = [name for name in names if name not in found.values()]
        found |= {column.role: column.find(free) for column in self.columns if not column.name}
        return {role: name for role, name in found.items() if name is not None}

    def lacking(self, roles: Collection[str]) -> Column | None:
        needed = (column for column in self.columns if column.required or column.name)
        return next((column for column in needed if column.role not in roles), None)


def with_nested(frame: pl.DataFrame) -> dict[str, pl.Series]:
    """A frame's columns, and the fields of its structs under dotted names."""
    columns = frame.to_dict()
    for name, column in frame.to_dict().items():
        if column.dtype == pl.Struct:
            inner = with_nested(column.struct.unnest())
            columns |= {f"{name}.{field}": values for field, values in inner.items()}
    return columns
