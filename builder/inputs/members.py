"""A value's members have one spelling and one order, whichever file its row came from."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import polars as pl


def spellings(names: Iterable[str], members: Sequence[str]) -> dict[str, str]:
    """For each name that differs from a member only in case and in what parts its words."""
    own, theirs = _by_plain_name(names), _by_plain_name(members)
    return {name: theirs[bare] for bare, name in own.items() if theirs.get(bare, name) != name}


def respelled(columns: pl.DataFrame, members: Sequence[str]) -> pl.DataFrame:
    return columns.rename(spellings(columns.columns, members))


def in_order(columns: pl.DataFrame, members: Sequence[str]) -> pl.DataFrame:
    places = {name: place for place, name in enumerate(members)}
    names = sorted(columns.columns, key=lambda name: places.get(name, len(places)))
    return pl.DataFrame({name: columns.get_column(name) for name in names})


def are_alike(names: Sequence[str], members: Sequence[str]) -> bool:
    """Whether the names that both have come in one spelling and order."""
    both = set(names) & set(members)
    ours, theirs = ([name for name in each if name in both] for each in (names, members))
    return ours == theirs and not spellings(names, members)


def _by_plain_name(names: Iterable[str]) -> dict[str, str]:
    """Without those that only such marks tell apart."""
    plains = {name: re.sub(r"[\s_.-]", "", name).casefold() for name in names}
    counts = Counter(plains.values())
    return {bare: name for name, bare in plains.items() if counts[bare] == 1}
