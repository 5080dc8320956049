"""The natural form of a column of any type: as text, as an ID or key, and as JSON."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from ..errors import InputError
from .kernels import any_has_near_end

JSON = pl.Extension("arrow.json", pl.String(), "")  # text that is known to be JSON
KEY_SEPARATOR = b":"
INFINITIES = "infinite numbers that became null, as JSON has none"
_EXACT_FLOATS = {pl.Float16(): 2.0**11, pl.Float32(): 2.0**24, pl.Float64(): 2.0**53}
_FLOATS = (pl.Float16, pl.Float32, pl.Float64)
_TICKS_A_DAY = {"day": 1, "ms": 86_400_000, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_MOST_DAYS = 98_000 * 365
_ROUNDED = r"^\d(?:[.,]\d+)?[eE]\+\d\d$"


def json_column(texts: pl.Series) -> pl.Series:
    """Mark text as JSON, so that it is stored as it is. Nothing checks that it is valid."""
    return texts.cast(pl.String).ext.to(JSON)


def is_json(column: pl.Series) -> bool:
    return _is_json(column.dtype)


def as_text(column: pl.Series) -> pl.Series:
    """Whole numbers have no fraction, whatever their type, and times are ISO 8601."""
    dtype = column.dtype
    if dtype == pl.String:
        return column
    if is_json(column):
        texts = column.ext.storage()
        is_string = texts.str.starts_with('"').fill_null(False)
        return texts.set(~is_string, None).str.json_decode(pl.String).fill_null(texts)
    if dtype.is_nested():
        return as_json(column).set(column.is_null(), None)
    if dtype.is_float():
        texts = (column.fill_nan(None) + 0.0).cast(pl.String)  # which makes -0.0 a 0.0
        return texts.str.strip_suffix(".0")
    if dtype.is_decimal():
        return column.cast(pl.String).str.replace(r"\.0+$|(\.\d*[1-9])0+$", "$1")
    _check_times(column)
    if isinstance(dtype, pl.Datetime):
        return column.dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + ("%:z" if dtype.time_zone else ""))
    if dtype in (pl.Time, pl.Duration):
        return column.dt.to_string("%H:%M:%S%.f" if dtype == pl.Time else "iso")
    try:
        return column.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise InputError(f"the column {column.name!r} holds bytes that are not text") from None


def as_key(column: pl.Series) -> pl.Series:
    """Text and bytes stay exactly as they are. An empty key is null."""
    if column.dtype.is_float():
        check_exact(column)
    return null_if_empty(column if column.dtype == pl.Binary else as_text(column))


def joined_key(parts: pl.DataFrame) -> pl.Series:
    """Null if any part is."""
    first, *others = (as_key(part).cast(pl.Binary) for part in parts)
    for part in others:
        first = first + pl.Series([KEY_SEPARATOR]) + part
    return first


def as_object(members: pl.DataFrame) -> pl.Series:
    return json_column(as_json(members.to_struct()))


def as_id(column: pl.Series, decimal_comma: bool = False) -> pl.Series:
    """As a key, except that a whole number saved with `.0` is that number."""
    text = as_text(as_key(column))
    for ending in (".0", ",0")[: 1 + decimal_comma]:
        if any_has_near_end(text, 2, ending[0].encode()):
            whole = text.str.contains(f"^-?(?:0|[1-9][0-9]*)[{ending[0]}]0$").fill_null(False)
            text = text.str.strip_suffix(ending).zip_with(whole, text)
    return text


def check_exact(ids: pl.Series) -> None:
    """Floats and spreadsheets round long numbers, and so merge IDs."""
    if ids.dtype.is_float():
        if (ids.abs().fill_nan(0) >= _EXACT_FLOATS[ids.dtype]).any():  # type: ignore[index]
            raise InputError(
                f"the column {ids.name!r} holds floats too large to be exact IDs: export it as text"
            )
        return
    if not any_has_near_end(ids, 3, b"+"):
        return
    for example in ids.filter(ids.str.contains(_ROUNDED)).head(1):
        raise InputError(
            f"{example!r} in the column {ids.name!r} is an ID that a spreadsheet has rounded: "
            "export the column as text"
        )


def null_if_empty(column: pl.Series) -> pl.Series:
    empty = column.bin.size() == 0 if column.dtype == pl.Binary else column == ""
    return column.set(empty.fill_null(False), None) if empty.any() else column


def as_json(column: pl.Series) -> pl.Series:
    """Each entry as JSON text. Bytes are in base64, and decimals are numbers."""
    dtype = column.dtype
    if _is_plain(dtype):
        _check_times(column)
        wrapped = column.to_frame("v").to_struct(column.name).struct.json_encode()
        return wrapped.str.strip_prefix('{"v":').str.strip_suffix("}")
    if is_json(column):
        texts = column.ext.storage().str.replace_all(r"[\r\n]", " ")
    elif isinstance(dtype, pl.Struct):
        fields = column.struct.unnest()
        names = as_json(pl.Series(fields.columns, dtype=pl.String))
        members = (f"{name}:" + as_json(field) for name, field in zip(names, fields, strict=True))
        joined = pl.select(pl.concat_str(map(pl.lit, members), separator=",")).to_series()
        texts = ("{" + joined + "}").set(column.is_null(), None)
    elif isinstance(dtype, pl.Map):
        lists = column.map.entries()
        keys, values = _entries(lists).struct.unnest()
        texts = "{" + _joined(as_json(as_text(keys)) + ":" + as_json(values), lists) + "}"
    elif isinstance(dtype, pl.List | pl.Array):
        lists = column.cast(pl.List(dtype.inner))
        texts = "[" + _joined(as_json(_entries(lists)), lists) + "]"
    elif dtype.is_decimal():
        texts = as_text(column)
    else:
        texts = as_json(column.bin.encode("base64") if dtype == pl.Binary else as_text(column))
    return texts.fill_null("null").alias(column.name)


def count_infinities(column: pl.Series) -> int:
    """At any depth. `as_json` makes each a null."""
    return sum(int(floats.is_infinite().sum()) for floats in _leaves(column, _FLOATS))


def _check_times(column: pl.Series) -> None:
    """Exporters spell an infinite time as the largest number, on which Polars panics."""
    for times in _leaves(column, (pl.Date, pl.Datetime)):
        a_day = _TICKS_A_DAY[getattr(times.dtype, "time_unit", "day")]
        ticks: Any = times.to_physical()
        if ticks.count() and max(ticks.max(), -ticks.min()) > _MOST_DAYS * a_day:
            raise InputError(
                f"the column {times.name!r} has a time beyond the year 100,000, as infinity is: "
                "export that as null"
            )


def _leaves(column: pl.Series, types: tuple[Any, ...]) -> Iterator[pl.Series]:
    """The values of these types, at any depth."""
    dtype = column.dtype
    if isinstance(dtype, types):
        yield column
    elif isinstance(dtype, pl.Struct):
        for member in column.struct.unnest():
            yield from _leaves(member, types)
    elif isinstance(dtype, pl.Map):
        yield from _leaves(column.map.values(), types)
    elif isinstance(dtype, pl.List | pl.Array) and (
        isinstance(dtype.inner, types) or dtype.inner.is_nested()
    ):
        yield from _leaves(_entries(column), types)


def _is_json(dtype: Any) -> bool:
    return isinstance(dtype, pl.BaseExtension) and dtype.ext_name() == JSON.ext_name()


def _is_plain(dtype: Any) -> bool:
    """Whether Polars' own JSON is the natural form."""
    if isinstance(dtype, pl.Struct):
        return all(_is_plain(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.List | pl.Array):
        return _is_plain(dtype.inner)
    simple = (pl.String, pl.Boolean, pl.Null, pl.Date, pl.Categorical, pl.Enum)
    return bool(dtype in simple or dtype.is_integer() or dtype.is_float())


def _entries(lists: pl.Series) -> pl.Series:
    return lists.explode(empty_as_null=False, keep_nulls=False)


def _joined(texts: pl.Series, lists: pl.Series) -> pl.Series:
    """The texts of each list's entries, with commas between."""
    lengths = lists.list.len()
    rows = np.repeat(np.arange(len(lists)), lengths.fill_null(0).to_numpy())
    joined = (
        pl.DataFrame({"row": rows, "text": texts}).group_by("row").agg(pl.col("text").str.join(","))
    )
    return pl.repeat("", len(lists), eager=True).scatter(*joined).set(lengths.is_null(), None)
