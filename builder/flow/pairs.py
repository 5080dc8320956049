"""Record-at-a-time MapReduce, as an adapter over datasets: keys and values travel as bytes."""

import marshal
import reprlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby
from operator import itemgetter
from pickle import dumps, loads
from typing import Any

import polars as pl

from ..errors import JobError
from ..memory import CHUNK
from .dataset import Dataset, Plan
from .sorting import in_order
from .spill import PAIR_OVERHEAD, Frames, binary_frames
from .task import Context

Pair = tuple[Any, Any]
Reducer = Callable[[Any, Iterator[Any]], Iterable[Pair]]
KEY, VALUE, ORDER = "__key", "__value", "__order"

_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})
_brief = reprlib.Repr()
_brief.maxdict = _brief.maxlist = 20
_brief.maxstring = 200


class Records:
    """Rows as dicts, each with its line number if that is known."""

    def __init__(self, plan: Plan, produce: Callable[[Context], Iterable[Pair]]) -> None:
        self.plan = plan
        self.produce = produce

    def map(self, function: Callable[[Any], Iterable[Pair]]) -> "Pairs":
        produce = self.produce

        def mapped(context: Context) -> Iterator[Pair]:
            for line, record in produce(context):
                try:
                    for key, value in function(record) or ():  # noqa: UP028 (it checks for pairs)
                        yield key, value
                except Exception as error:
                    where = f" at line {line:,}" if line else ""
                    error.add_note(f"The record{where}: {_brief.repr(record)}")
                    raise

        return Pairs(self.plan, mapped)


class Pairs:
    """Lazy (key, value) pairs. A key is a str, bytes, a number, None or a tuple of those."""

    def __init__(self, plan: Plan, produce: Callable[[Context], Iterable[Pair]]) -> None:
        self.plan = plan
        self.produce = produce

    def map(self, function: Callable[[Any, Any], Iterable[Pair]]) -> "Pairs":
        produce = self.produce
        numbered = Records(self.plan, lambda context: ((None, pair) for pair in produce(context)))
        return numbered.map(lambda pair: function(*pair))

    def reduce(
        self,
        function: Reducer,
        combine: Reducer | None = None,
        sort_key: Callable[[Any], Any] | None = None,
    ) -> "Pairs":
        """Call `function(key, values)` once a key. Values stream in, in order of `sort_key`."""
        order = [KEY, ORDER] if sort_key else [KEY]
        shuffled = self._encoded(combine, sort_key).partition(KEY)
        frames = shuffled.produce

        def reduced(context: Context) -> Iterator[Pair]:
            rows = _rows(in_order(frames(context), order, context.scratch))
            for key, group in groupby(rows, itemgetter(0)):
                yield from _called(function, key, map(loads, map(itemgetter(1), group)))

        return Pairs(shuffled.plan, reduced)

    def named(self, name: str) -> "Pairs":
        return Pairs(replace(self.plan, name=name), self.produce)

    def concat(self, other: "Pairs") -> "Pairs":
        """These pairs, then the other's."""
        return _pairs_of(self._encoded().concat(other._encoded()))

    def keep(self) -> "Pairs":
        """Run the stage, and keep its pairs for several uses."""
        return _pairs_of(self._encoded().keep())

    def collect(self) -> list[Pair]:
        return list(decoded([self._encoded().collect()]))

    def _encoded(
        self, combine: Reducer | None = None, sort_key: Callable[[Any], Any] | None = None
    ) -> Dataset:
        produce = self.produce

        def frames(context: Context) -> Frames:
            pairs = _combined(produce(context), combine) if combine else produce(context)
            return _frames(pairs, sort_key)

        return Dataset(self.plan, frames)


def _pairs_of(encoded: Dataset) -> Pairs:
    frames = encoded.produce
    return Pairs(encoded.plan, lambda context: decoded(frames(context)))


def decoded(frames: Iterable[pl.DataFrame]) -> Iterator[Pair]:
    return ((marshal.loads(key), loads(value)) for key, value in _rows(frames))


def decode_key(key: bytes) -> Any:
    return marshal.loads(key)


def _encode_key(key: Any) -> bytes:
    # Version 2 of marshal has no back-references, so equal keys give equal bytes.
    return marshal.dumps(key if type(key) is str else _canonical(key), 2)


def _canonical(key: Any) -> Any:
    """As in a dict, 1.0 and 1 are one key."""
    if type(key) is tuple:
        return tuple(map(_canonical, key))
    if type(key) not in _IMMUTABLE:
        raise JobError(
            f"{_brief.repr(key)} is a {type(key).__name__}, and a key is "
            "a str, bytes, a number, None or a tuple of those"
        )
    return int(key) if type(key) is float and key.is_integer() else key


def _frames(pairs: Iterable[Pair], sort_key: Callable[[Any], Any] | None) -> Frames:
    orders = []

    def encoded() -> Iterator[tuple[bytes, bytes]]:
        for key, value in pairs:
            if sort_key:
                orders.append(sort_key(value))
            yield _encode_key(key), dumps(value, 3)  # the protocol with the least framing

    for frame in binary_frames(encoded(), (KEY, VALUE)):
        yield frame.with_columns(_sortable(orders)) if sort_key else frame
        orders.clear()


def _sortable(orders: list[Any]) -> pl.Series:
    if orders and isinstance(orders[0], tuple):
        fields = [_sortable(list(field)) for field in zip(*orders, strict=True)]
        return pl.DataFrame({str(n): field for n, field in enumerate(fields)}).to_struct(ORDER)
    kinds = set(map(type, orders)) - {type(None)}
    if len(kinds) > 1 and not kinds <= {int, float, bool}:
        raise JobError(f"sort_key mixes types: {sorted(kind.__name__ for kind in kinds)}")
    return pl.Series(ORDER, orders, pl.Float64 if float in kinds else None)


def _combined(pairs: Iterable[Pair], combine: Reducer) -> Iterator[Pair]:
    pairs = iter(pairs)
    limit = size = 3 * CHUNK
    while size >= limit:
        groups, size = defaultdict(list), 0
        for key, value in pairs:
            if type(value) not in (int, float):
                # A copy, because the mapper may change its object after yielding it.
                value = loads(data := dumps(value))
                size += 4 * len(data)
            groups[_encode_key(key)].append(value)
            if (size := size + PAIR_OVERHEAD) >= limit:
                break
        for key, values in groups.items():
            yield from _called(combine, key, iter(values))


def _called(function: Reducer, encoded_key: bytes, values: Iterator[Any]) -> Iterator[Pair]:
    group = marshal.loads(encoded_key)
    try:
        for key, value in function(group, values) or ():  # noqa: UP028 (it checks for pairs)
            yield key, value
    except Exception as error:
        error.add_note(f"The key: {_brief.repr(group)}")
        raise


def _rows(frames: Iterable[pl.DataFrame]) -> Iterator[tuple[bytes, bytes]]:
    parts = (part for frame in frames for part in frame.iter_slices(10_000))
    return chain.from_iterable(
        zip(part[KEY].to_list(), part[VALUE].to_list(), strict=True) for part in parts
    )
