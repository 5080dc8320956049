"""Numbers in any usual spelling. Text that is no number becomes null."""

from collections.abc import Callable

import polars as pl

from ..errors import InputError
from ..options import InputOptions
from ..rows.values import as_text

# Tells, for each text, which convention it proves; null if it could follow either.
type DetectFormat = Callable[[pl.Series], pl.Series]
# Gives, for each row of a column, the first convention that the row's file shows.
type FileFormat = Callable[[DetectFormat], pl.Series]

_EITHER_WAY = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def as_number(
    column: pl.Series, options: InputOptions, file_format: FileFormat, commas_likely: bool
) -> pl.Series:
    mark = options.decimal_mark
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        numbers = column.cast(pl.Float64)
    else:
        text = as_text(column)
        numbers = text.cast(pl.Float64, strict=False)
        is_plain = mark != "," and numbers.null_count() == text.null_count()
        if not is_plain or (not mark and text.str.contains(_EITHER_WAY).any()):
            text = _bare(text)
            has_comma = (mark or _marks(text, options, file_format, commas_likely)) == ","
            numbers = pl.select(
                pl.when(has_comma).then(_read(text, ",")).otherwise(_read(text, "."))
            ).to_series()
    return numbers.set(~numbers.is_finite().fill_null(True), None)


def _marks(
    text: pl.Series, options: InputOptions, file_format: FileFormat, commas_likely: bool
) -> pl.Series:
    marks, doubtful = _decimal_mark(text), text.str.contains(_EITHER_WAY).fill_null(False)
    if doubtful.any():
        marks = marks.fill_null(file_format(_decimal_mark))
        if options.likely_mark:
            marks = marks.fill_null(options.likely_mark)
        unsettled = text.filter(doubtful & marks.is_null())
        for example in (
            unsettled if commas_likely else unsettled.filter(unsettled.str.contains(","))
        ):
            raise InputError(
                f"{example!r} in the column {text.name!r} could be a fraction or thousands: "
                f"say which with {options.flag('decimal-mark')}"
            )
    return marks


def _decimal_mark(text: pl.Series) -> pl.Series:
    def proves(mark: str, other: str) -> pl.Series:
        cannot_group = rf"^[-+]?(?:\d*[{mark}](?:\d\d?|\d{{4,}})|(?:0?|\d{{4,}})[{mark}]\d+)$"
        grouped = rf"[{other}]\d{{3}}(?:[{mark}]\d+|[{other}]\d{{3}})$"
        return bare.str.contains(f"{cannot_group}|{grouped}")

    bare = _bare(text)
    marks = pl.when(proves(",", ".")).then(pl.lit(",")).when(proves(".", ",")).then(pl.lit("."))
    return pl.select(marks).to_series()


def _bare(text: pl.Series) -> pl.Series:
    return (
        text.str.replace_all(r"[\s'\u2019\p{Sc}]", "")
        .str.replace("\u2212", "-", literal=True)
        .str.replace(r"^\((.*)\)$|^(.*)-$", "-$1$2")  # as accountants write a negative
    )


def _read(text: pl.Series, mark: str) -> pl.Series:
    groups = "." if mark == "," else ","
    grouped = text.str.contains(rf"^[-+]?\d{{1,3}}(?:[{groups}]\d{{3}})+(?:[{mark}]\d*)?$")
    text = text.str.replace_all(groups, "", literal=True).zip_with(grouped.fill_null(False), text)
    return text.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False)
