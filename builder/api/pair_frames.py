"""Python's pairs as frames, and back. Strings and integers, the usual case, go in bulk."""

import marshal
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, pairwise, starmap
from operator import itemgetter
from pickle import PicklingError, dumps, loads
from typing import Any

import polars as pl

from ..errors import JobError, brief
from ..rows.batches import PAIR_OVERHEAD, Frames, sliced
from .sort_keys import order_columns

type Pair = tuple[Any, Any]
KEY = "__key"
_TEXT, _INTEGER, _PICKLE = "__text", "__integer", "__pickle"  # each value is in one of these

_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_NOT_TEXT = b"\xff"  # starts every key but a str, and no UTF-8
_AT_ONCE = 1 << 20  # bytes of pairs: as Python's objects, these few stay in the processor's cache
_first, _second = itemgetter(0), itemgetter(1)


def as_frames(pairs: Iterable[Pair], sort_key: Callable[[Any], Any] | None) -> Frames:
    pairs, size = iter(pairs), _AT_ONCE
    while size >= _AT_ONCE:
        keys, values, orders, size = [], [], [], 0
        for key, value in pairs:
            if sort_key:
                orders.append(sort_key(value))
            # Anything else is pickled at once: the job may change it after yielding it.
            if type(value) is str:
                size += len(value)
            elif type(value) is not int:
                value = pickled(value)
                size += len(value)
            keys.append(key)
            values.append(value)
            if (size := size + PAIR_OVERHEAD) >= _AT_ONCE:
                break
        yield pl.DataFrame([_value_column(values), _key_column(keys), *order_columns(orders)])


def groups_of(frames: Iterable[pl.DataFrame]) -> Iterator[tuple[Any, Iterator[Any]]]:
    """Each run of equal keys: the key, and its values. A run may span frames."""
    parts = (part for frame in frames for part in sliced(frame, _AT_ONCE))
    for key, runs in groupby(chain.from_iterable(map(_runs, parts)), _first):
        yield decode_key(key), chain.from_iterable(map(_second, runs))


def decoded(frames: Iterable[pl.DataFrame]) -> Iterator[Pair]:
    return ((key, value) for key, values in groups_of(frames) for value in values)


def encode_key(key: Any) -> bytes:
    # Version 2 of marshal has no back-references, so equal keys give equal bytes.
    return key.encode() if type(key) is str else _NOT_TEXT + marshal.dumps(_canonical(key), 2)


def decode_key(key: bytes) -> Any:
    return marshal.loads(key[1:]) if key.startswith(_NOT_TEXT) else key.decode()


def pickled(value: Any) -> bytes:
    try:
        return dumps(value, 3)
    except (PicklingError, TypeError) as error:
        raise JobError(f"the value {brief(value)} can't go to another task: {error}") from None


def _canonical(key: Any) -> Any:
    """As in a dict, 1.0 and 1 are one key."""
    if type(key) is tuple:
        return tuple(map(_canonical, key))
    if type(key) not in _SCALARS:
        raise JobError(
            f"{brief(key)} is a {type(key).__name__}, and a key is "
            "a str, bytes, a number, None or a tuple of those"
        )
    return int(key) if type(key) is float and key.is_integer() else key


def _key_column(keys: list[Any]) -> pl.Series:
    if set(map(type, keys)) == {str}:
        return pl.Series(KEY, keys, pl.String).cast(pl.Binary)
    return pl.Series(KEY, list(map(encode_key, keys)), pl.Binary)


def _value_column(values: list[Any]) -> pl.Series:
    """From strings, integers and pickles."""
    kinds = set(map(type, values))
    if kinds == {str}:
        return pl.Series(_TEXT, values, pl.String)
    if kinds == {int} and min(values) >= -(1 << 63) and max(values) < 1 << 63:
        return pl.Series(_INTEGER, values, pl.Int64)
    return pl.Series(_PICKLE, [v if type(v) is bytes else dumps(v, 3) for v in values], pl.Binary)


def _runs(frame: pl.DataFrame) -> Iterator[tuple[bytes, list[Any]]]:
    sizes, keys = frame[KEY].rle().struct.unnest()
    values, ends = list(_values(frame)), sizes.cum_sum().to_list()
    runs = map(values.__getitem__, starmap(slice, pairwise([0, *ends])))
    return zip(keys.to_list(), runs, strict=True)


def _values(frame: pl.DataFrame) -> Iterable[Any]:
    used = [c for c in frame if c.name in (_TEXT, _INTEGER, _PICKLE) and c.null_count() < len(c)]
    if len(used) == 1:
        return map(loads, used[0].to_list()) if used[0].name == _PICKLE else used[0].to_list()
    given = (next(cell for cell in row if cell is not None) for row in zip(*used, strict=True))
    return (loads(cell) if type(cell) is bytes else cell for cell in given)
