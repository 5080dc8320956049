"""What a job's `sort_key` returns, as columns to sort by.

Polars would make text of numbers that meet text, and put 10 before 9. The two may first meet after
the shuffle, so each type has a column of its own, such as `__order:sort_key[1]:number`.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from ..errors import JobError

_ORDER = "__order"


def order_columns(orders: list[Any], place: str = "sort_key") -> Iterator[pl.Series]:
    """One column, and for tuples one more for each field. None at all if every order is None."""
    types = set(map(type, orders)) - {type(None)}
    names = order_among({f"{_ORDER}:{place}:{kind}" for kind in _kinds(orders, types)})
    if not names:
        return
    (name,) = names
    some = next(order for order in orders if order is not None)
    if not isinstance(some, tuple):
        yield pl.Series(name, orders, pl.Float64 if float in types else None)
        return
    yield pl.Series(name, [None if order is None else True for order in orders], pl.Boolean)
    for n in range(len(some)):
        yield from order_columns([order and order[n] for order in orders], f"{place}[{n}]")


def order_among(columns: Iterable[str]) -> list[str]:
    """The columns to sort by, the weightiest first. Mixed types are refused."""
    names = [name for name in sorted(columns) if name.startswith(_ORDER)]
    kinds: dict[str, str] = {}
    for _, place, kind in (name.split(":") for name in names):
        if kinds.setdefault(place, kind) != kind:
            raise JobError(f"{place} mixes types: {kinds[place]} and {kind}")
    return sorted(names, key=lambda name: list(map(int, re.findall(r"\[(\d+)]", name))))


def _kinds(orders: list[Any], types: set[type]) -> Iterator[str]:
    for each in types:
        if issubclass(each, tuple):
            sizes = {len(order) for order in orders if type(order) is each}
            yield from (f"tuple of {size}" for size in sizes)
        else:
            yield "number" if issubclass(each, int | float) else each.__name__
