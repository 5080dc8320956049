"""Values that are wrapped in the name of their type, as in `{"$oid": "65f0"}` or `{"N": "7"}`.

As an ID, a key, a time or a number, such an object stands for what is inside.
"""

from typing import Any

import polars as pl

from ..errors import InputError
from ..rows.values import as_text

_EXTENDED_JSON = "$oid $uuid $date $numberInt $numberLong $numberDouble $numberDecimal"
_DYNAMODB = "S N BOOL"
_AVRO_UNIONS = "string int long float double boolean"
_TYPES = frozenset(f"{_EXTENDED_JSON} {_DYNAMODB} {_AVRO_UNIONS}".split())
_NULL = "NULL"
_BINARY = ({"$binary"}, {"$binary", "$type"}, {"B"})


def unwrapped(value: Any) -> Any:
    while type(value) is dict and len(value) == 1:
        [(name, inner)] = value.items()
        if name == _NULL and inner is True:
            return None
        if name not in _TYPES or type(inner) is list:
            break
        value = inner
    return value


def unwrapped_column(column: pl.Series) -> pl.Series:
    """A table has a member for each type that any of its rows has."""
    if not is_wrapper(column.dtype):
        return column
    members = [unwrapped_column(m) for m in column.struct.unnest() if m.name != _NULL]
    if len(members) == 1:
        return members[0].alias(column.name)
    return pl.select(pl.coalesce(map(as_text, members))).to_series().alias(column.name)


def is_wrapper(dtype: Any) -> bool:
    if not isinstance(dtype, pl.Struct):
        return False
    names = {field.name for field in dtype.fields} - {_NULL}
    # Several names in lower case are likelier to be an ordinary object's.
    is_one_value = len(names) == 1 or not any(name.isalpha() and name.islower() for name in names)
    return bool(names) and names <= _TYPES and is_one_value


def check_not_binary(name: str, cells: list[Any]) -> None:
    """Nothing says how a caller will spell such a key."""
    for cell in cells:
        if type(cell) is dict and cell.keys() in _BINARY:
            inner, text = next(iter(cell.items()))
            path = f"{name}.{inner}.base64" if type(text) is dict else f"{name}.{inner}"
            raise InputError(f"{name!r} holds bytes in base64: name {path!r} to use that text")
