"""IDs and numbers from columns of any type. Text that can't be read becomes null."""

from typing import Any

import polars as pl

from ..errors import InputError

_EXACT_FLOATS: dict[pl.DataType, float] = {pl.Float32(): 2.0**24, pl.Float64(): 2.0**53}


def as_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        return as_json(column)
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype == pl.Binary:
        try:
            return column.cast(pl.String)
        except pl.exceptions.PolarsError:
            raise InputError(f"the column {column.name!r} holds bytes that are not text") from None
    return column.cast(pl.String)


def as_exact_text(column: pl.Series) -> pl.Series:
    """For IDs and keys, which a float may have rounded into one another."""
    if (
        column.dtype in _EXACT_FLOATS
        and (column.abs().fill_nan(0) >= _EXACT_FLOATS[column.dtype]).any()
    ):
        raise InputError(
            f"the column {column.name!r} holds floats too large to be exact IDs: export it as text"
        )
    return as_text(column)


def as_id(column: pl.Series, decimal_comma: bool = False) -> pl.Series:
    """Exact text, except that a whole number saved with `.0` is that number."""
    text = as_exact_text(column)
    for ending in (".0", ",0")[: 1 + decimal_comma]:
        if text.str.ends_with(ending).any():
            whole = text.str.contains(f"^-?(?:0|[1-9][0-9]*)[{ending[0]}]0$").fill_null(False)
            text = text.str.strip_suffix(ending).zip_with(whole, text)
    return text


def as_key(column: pl.Series) -> pl.Series:
    """Unlike an ID, a key is never altered: bytes stay bytes, and a float keeps its `.0`."""
    if column.dtype == pl.Binary:
        return null_if_empty(column)
    exact = as_exact_text(column)
    return (
        column.fill_nan(None).cast(pl.String) if column.dtype.is_float() else null_if_empty(exact)
    )


def null_if_empty(column: pl.Series) -> pl.Series:
    empty = column.bin.size() == 0 if column.dtype == pl.Binary else column == ""
    return column.set(empty.fill_null(False), None) if empty.any() else column


def as_json(column: pl.Series) -> pl.Series:
    """Each entry as JSON text, with bytes in base64."""
    encodable = pl.DataFrame({"v": column}).select(
        _without_bytes(pl.col("v"), column.dtype).alias("v")
    )
    wrapped = encodable.to_struct(column.name).struct.json_encode()
    return wrapped.str.strip_prefix('{"v":').str.strip_suffix("}")


def _without_bytes(values: pl.Expr, dtype: Any) -> pl.Expr:
    if dtype == pl.Binary:
        return values.bin.encode("base64")
    if "Binary" not in str(dtype):
        return values
    if isinstance(dtype, pl.Struct):
        fields = dtype.to_schema().items()
        return values.struct.with_fields(_without_bytes(pl.field(n), t) for n, t in fields)
    inner = dtype.inner
    return values.cast(pl.List(inner)).list.eval(_without_bytes(pl.element(), inner))


def as_number(column: pl.Series, decimal_mark: str | None, commas_likely: bool) -> pl.Series:
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        numbers = column.cast(pl.Float64)
    else:
        text = as_text(column)
        numbers = text.cast(pl.Float64, strict=False)
        if numbers.null_count() > text.null_count() or decimal_mark == "," or commas_likely:
            numbers = _spelled_number(text, decimal_mark, commas_likely)
    return numbers.set(~numbers.is_finite().fill_null(True), None)


def _spelled_number(text: pl.Series, mark: str | None, commas_likely: bool) -> pl.Series:
    text = (
        text.str.replace_all(r"[\s'\u2019\p{Sc}]", "")
        .str.replace("\u2212", "-", literal=True)
        .str.replace(r"^\((.*)\)$|^(.*)-$", "-$1$2")  # as accountants write a negative
    )
    mark = mark or _decimal_mark(text, commas_likely)
    groups = "." if mark == "," else ","
    grouped = text.str.contains(rf"^[-+]?\d{{1,3}}(?:[{groups}]\d{{3}})+(?:[{mark}]\d*)?$")
    text = text.str.replace_all(groups, "", literal=True).zip_with(grouped.fill_null(False), text)
    return text.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False)


def _decimal_mark(text: pl.Series, commas_likely: bool) -> str:
    """The mark that the column's own numbers prove. `1,234` alone proves nothing."""
    for mark, other in (",.", ".,"):
        cannot_group = rf"^[-+]?(?:\d*[{mark}](?:\d\d?|\d{{4,}})|(?:0|\d{{4,}})[{mark}]\d+)$"
        if text.str.contains(rf"{cannot_group}|[{other}]\d{{3}}[.,]\d+$").any():
            return mark
    marks = "[.,]" if commas_likely else ","
    for example in text.filter(text.str.contains(rf"^[-+]?\d{{1,3}}{marks}\d{{3}}$")):
        raise InputError(
            f"{example!r} in the column {text.name!r} could be a fraction or thousands: "
            "say which with --decimal-mark"
        )
    return "."
