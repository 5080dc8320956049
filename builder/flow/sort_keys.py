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
    """A column for each type and each field of a tuple, null in the other rows."""
    kinds = list(map(_kind, orders))
    for kind in sorted(set(kinds) - {"NoneType"}):
        name = f"{_ORDER}:{place}:{kind}"
        own = [order if its == kind else None for order, its in zip(orders, kinds, strict=True)]
        if not kind.startswith("tuple"):
            yield pl.Series(name, own, pl.Float64 if float in set(map(type, own)) else None)
            continue
        yield pl.Series(name, [order is not None or None for order in own], pl.Boolean)
        if len(set(kinds) - {"NoneType"}) == 1:  # or else they are refused anyway
            for n in range(max(len(order or ()) for order in own)):
                yield from order_columns([order and order[n] for order in own], f"{place}[{n}]")


def order_among(columns: Iterable[str]) -> list[str]:
    """The columns to sort by, the weightiest first."""
    names = [name for name in sorted(columns) if name.startswith(_ORDER)]
    kinds: dict[str, str] = {}
    for _, place, kind in (name.split(":") for name in names):
        if kinds.setdefault(place, kind) != kind:
            raise JobError(f"{place} mixes types: {kinds[place]} and {kind}")
    return sorted(names, key=lambda name: list(map(int, re.findall(r"\[(\d+)]", name))))


def _kind(order: Any) -> str:
    if isinstance(order, tuple):
        return f"tuple of {len(order)}"
    return "number" if isinstance(order, int | float) else type(order).__name__
