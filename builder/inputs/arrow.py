"""Arrow's arrays as Polars columns, in the natural form of the types that Polars lacks."""

import re
import struct
from collections.abc import Callable, Collection
from typing import Any
from uuid import UUID

import polars as pl
import pyarrow as pa
lazy import pyarrow.compute as pc

from ..errors import InputError

# Polars knows zones only by name, and has names of its own for whole hours alone.
_ZONES = {"+05:30": "Asia/Kolkata", "+05:45": "Asia/Kathmandu", "+04:30": "Asia/Kabul"}
_ZONES |= {"+06:30": "Asia/Yangon", "+09:30": "Australia/Darwin"}


def as_frame(
    table: Any, instants: Collection[str] = (), intervals: Collection[str] = ()
) -> pl.DataFrame:
    """`instants` are the columns whose times are UTC unsaid, and `intervals` hold Parquet's."""
    columns = []
    for name, column in zip(table.schema.names, table.columns, strict=True):
        if _is_unusual(column.type) or name in instants or name in intervals:
            whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
            column = _natural(whole, name, name in instants, name in intervals)
        columns.append(column)
    return pl.DataFrame(pa.table(columns, names=table.schema.names))


def _is_unusual(kind: Any) -> bool:
    if pa.types.is_nested(kind):
        inner = (kind.field(n).type for n in range(kind.num_fields))
        return _is_variant(kind) or any(map(_is_unusual, inner))
    return isinstance(kind, pa.BaseExtensionType | pa.Decimal256Type | pa.DictionaryType) or str(
        getattr(kind, "tz", "")
    ).startswith(("+", "-"))


def _is_variant(kind: Any) -> bool:
    names = kind.names if pa.types.is_struct(kind) else []
    is_shaped = "metadata" in names and {*names} <= {"metadata", "value", "typed_value"}
    return is_shaped and kind["metadata"].type in (pa.binary(), pa.large_binary())


def _natural(array: Any, name: str, is_utc: bool, is_interval: bool) -> Any:
    def inner(values: Any) -> Any:
        return _natural(values, name, is_utc, is_interval)

    kind, extension = array.type, getattr(array.type, "extension_name", None)
    if _is_variant(kind) or "variant" in str(extension):
        raise InputError(f"the column {name!r} is a Variant: export it as JSON")
    if extension == "arrow.uuid":
        return _each(array.storage, lambda data: str(UUID(bytes=data)))
    if str(extension).startswith("pandas."):  # a period or an interval
        texts = list(map(str, kind.to_pandas_dtype().__from_arrow__(array)))
        return pc.if_else(array.is_null(), None, pa.array(texts, pa.string()))
    if extension:
        return array if extension == "arrow.json" else inner(array.storage)
    if pa.types.is_dictionary(kind):
        return inner(array.dictionary_decode())
    if pa.types.is_struct(kind):
        return pa.StructArray.from_arrays(
            list(map(inner, array.flatten())), kind.names, mask=array.is_null()
        )
    if pa.types.is_nested(kind):
        is_map = pa.types.is_map(kind)
        lists = array.cast(pa.list_(kind.field(0))) if is_map else array
        lengths = pa.concat_arrays(
            [pa.array([0], pa.int32()), pc.list_value_length(lists).fill_null(0).cast(pa.int32())]
        )
        offsets, values = pc.cumulative_sum(lengths), inner(lists.flatten())
        if is_map:
            return pa.MapArray.from_arrays(offsets, *values.flatten(), mask=array.is_null())
        return pa.ListArray.from_arrays(offsets, values, mask=array.is_null())
    if pa.types.is_decimal256(kind):  # as a number in JSON, which may have any length
        return _each(
            array, lambda number: re.sub(r"\.0*$|(\.\d*[1-9])0+$", r"\1", f"{number:f}")
        ).cast(pa.json_())
    if pa.types.is_timestamp(kind):
        zone = kind.tz or ("UTC" if is_utc else None)
        if zone and zone[0] in "+-" and not zone.endswith(":00"):
            zone = _ZONES.get(zone, "UTC")
        return array.cast(pa.timestamp(kind.unit, zone))
    if is_interval and kind == pa.binary(12):
        return _each(array, _interval)
    return array


def _each(array: Any, spell: Callable[[Any], str]) -> Any:
    return pa.array([None if v is None else spell(v) for v in array.to_pylist()], pa.string())


def _interval(data: bytes) -> str:
    months, days, milliseconds = struct.unpack("<3I", data)
    return f"P{months}M{days}DT{milliseconds / 1000:.15g}S"
