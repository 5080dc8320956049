"""Times in any usual spelling, as epoch seconds. A time without a zone is UTC."""

import polars as pl

from ..errors import InputError
from ..options import InputOptions
from ..rows.kernels import iso_seconds
from ..rows.values import as_text
from .numbers import FileFormat

_CLOCKS = (
    " %H:%M:%S%.f",
    " %H:%M",
    " %I:%M:%S %p",
    " %I:%M %p",
    " %H:%M:%S%.f%#z",
    " %H:%M:%S%.f %#z",
    "",
)
_NAMED_DATES = ("%d %B %Y", "%B %d %Y", "%d-%b-%Y", "%d-%b-%y", "%a %d %b %Y")
# Formats of one fixed width come first, as Polars parses those many times faster.
_UNAMBIGUOUS = (
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%dT%H:%M:%S",
    "%Y-%m-%dT%H:%M:%S%.fZ",
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%dT%H:%M:%S%.f%#z",
    "%Y-%m-%dT%H:%M",
    "%Y-%m-%dT%H:%M%#z",
    "%Y-%m-%d %H:%M:%S%.f UTC",
    "%Y%m%dT%H%M%S",
    "%Y%m%dT%H%M%S%#z",
    "%d/%b/%Y:%H:%M:%S %z",
    *(date + clock for date in ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d") for clock in _CLOCKS),
)
_DAY_AND_MONTH = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)\b"
_DATE_AND_HOUR = r"^20\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])([01]\d|2[0-3])$"
_YEAR_FIRST = "give their form, as in --time-format '%y/%m/%d %H:%M:%S'"
PLAUSIBLE = (315_532_800, 4_102_444_800)  # 1980 to 2100
_SERIAL_OF_1970 = 25_569  # a spreadsheet counts days from 1900
_LIKELY_SERIALS = (32_874, 54_789)  # 1990 to 2050
_LAST_SECOND = 253_402_300_799  # of the year 9999


class AmbiguousTimesError(InputError):
    """A sample of a column reads as times in two ways."""


def as_time(column: pl.Series, options: InputOptions, file_format: FileFormat) -> pl.Series:
    """Null where the column is null, or holds something that is no time."""
    if isinstance(column.dtype, pl.Datetime | pl.Date):
        seconds = column.dt.epoch("s")
    elif options.time_format in ("epoch", "serial"):
        numbers = _numbers(as_text(column))
        if options.time_format == "serial":
            numbers = ((numbers - _SERIAL_OF_1970) * 86_400).round()
        seconds = _from_epoch(numbers)
    elif "%Z" in (options.time_format or ""):
        raise InputError("--time-format can't take %Z, as a zone's name has no one meaning")
    elif (options.time_format or "").endswith("%H"):  # Polars takes no hour without its minutes
        seconds = _parsed(as_text(column) + ":00", f"{options.time_format}:%M")
    elif options.time_format:
        seconds = _parsed(as_text(column), options.time_format)
    elif column.dtype.is_numeric():
        seconds = _from_number(column.cast(pl.Float64))
    else:
        text = as_text(column)
        usual = _in_one_format(text)
        seconds = _from_number(text.cast(pl.Float64, strict=False)) if usual is None else usual
        if seconds.null_count() > text.null_count():
            seconds = _from_text(text, seconds, options, file_format)
    return _within_reason(seconds)


def check_unambiguous(sample: pl.Series, options: InputOptions) -> None:
    dates = as_text(sample).str.extract_groups(r"^(\d\d)[-/.]\d\d[-/.]([0-3]\d)\b").struct.unnest()
    firsts, lasts = (column.drop_nulls().n_unique() for column in dates)
    if not (options.time_format or options.date_order) and lasts > firsts + 2:
        raise AmbiguousTimesError(f"its dates seem to have the year first: {_YEAR_FIRST}")
    if not options.time_format and as_text(sample).str.contains(_DATE_AND_HOUR).mean() == 1:
        raise AmbiguousTimesError(
            "its times seem to be a date and an hour, and could be seconds: say which with "
            "--time-format %Y%m%d%H or --time-format epoch"
        )
    given = _numbers(as_text(sample.drop_nulls()))
    if not options.time_format and given.is_between(*_LIKELY_SERIALS).mean() == 1:
        raise AmbiguousTimesError(
            f"the time {given.drop_nulls()[0]:g} could be a spreadsheet's count of days, or "
            "seconds: say which with --time-format serial or --time-format epoch"
        )


def _numbers(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False)


def _in_one_format(text: pl.Series) -> pl.Series | None:
    """The usual case, done quickly: all the times are spelled as the first is."""
    if not text.has_nulls() and (plain := iso_seconds(text)) is not None:
        return pl.Series(text.name, plain)
    first = text.head(1)
    layouts = _UNAMBIGUOUS if len(first) and "-" in (first[0] or "") else ()
    found = (layout for layout in layouts if not _parsed(first, layout).has_nulls())
    seconds = next((_parsed(text, layout) for layout in found), None)
    return None if seconds is None or seconds.null_count() > text.null_count() else seconds


def _from_number(numbers: pl.Series) -> pl.Series:
    seconds = _from_epoch(numbers)
    # 20260102 and 20260102030405 would be nonsense as epoch times.
    for scale, layout in ((1, "%Y%m%d"), (1e4, "%Y%m%d%H%M"), (1e6, "%Y%m%d%H%M%S")):
        compact = numbers.is_between(19_700_101 * scale, 21_000_101 * scale).fill_null(False)
        if compact.any():
            dates = _parsed(numbers.cast(pl.Int64, strict=False).cast(pl.String), layout)
            seconds = dates.zip_with(compact & dates.is_not_null(), seconds)
    return seconds


def _from_epoch(numbers: pl.Series) -> pl.Series:
    """Seconds up to the year 5138; larger numbers are milli-, micro- or nanoseconds."""
    seconds = whole = numbers.floor().cast(pl.Int64, strict=False)
    for power in (3, 6, 9):
        if (finer := numbers >= 10.0 ** (8 + power)).any():
            seconds = (whole // 10**power).zip_with(finer.fill_null(False), seconds)
    return seconds


def _from_text(
    text: pl.Series, seconds: pl.Series, options: InputOptions, file_format: FileFormat
) -> pl.Series:
    seconds = _filled(seconds, text, _UNAMBIGUOUS)
    if seconds.null_count() == text.null_count():
        return seconds
    text = text.str.strip_chars()
    seconds = seconds.fill_null(_from_number(_numbers(text)))
    text = text.str.replace(r"(:\d\d),(\d+)", "$1.$2").str.replace_all(", ?", " ")
    text = text.str.replace(r" (?:GMT|UTC)$|( [-+]\d{4}) [A-Z]+$", "$1")  # the second as Go writes
    text = text.str.replace(r"(T\d\d)$", "$1:00")
    dates = list(_NAMED_DATES)
    if text.str.contains(_DAY_AND_MONTH).any():
        orders = (
            pl.Series([options.date_order]) if options.date_order else _orders(text, file_format)
        )
        swapped, kept = (text.str.replace(_DAY_AND_MONTH, to) for to in ("$2/$1/$3", "$1/$2/$3"))
        text = pl.select(pl.when(orders == "mdy").then(swapped).otherwise(kept)).to_series()
        dates = ["%d/%m/%y", "%d/%m/%Y", *dates]
    return _filled(seconds, text, (*_UNAMBIGUOUS, *(d + clock for d in dates for clock in _CLOCKS)))


def _filled(seconds: pl.Series, text: pl.Series, formats: tuple[str, ...]) -> pl.Series:
    """Fill nulls from each format in turn, trying only those that a sample of the rest takes."""
    for sample_size in (20, len(text)):
        for layout in formats:
            rows = (seconds.is_null() & text.is_not_null()).arg_true()
            if rows.is_empty():
                return seconds
            if _parsed(text.gather(rows.head(sample_size)), layout).is_not_null().any():
                seconds = seconds.scatter(rows, _parsed(text.gather(rows), layout))
    return seconds


def _parsed(text: pl.Series, layout: str) -> pl.Series:
    try:
        # Polars reads `%f` as whole nanoseconds, and `%.f` as a fraction.
        times = text.str.to_datetime(
            layout.replace(".%f", "%.f"), time_unit="ms", strict=False, cache=False
        )
    except pl.exceptions.PolarsError as error:
        raise InputError(f"--time-format {layout!r} can't be used: {error}") from None
    return _within_reason(times.dt.epoch("s"))


def _within_reason(seconds: pl.Series) -> pl.Series:
    """Which also keeps a year of two digits from passing for one of the first century."""
    beyond = ~seconds.is_between(-(10**10), _LAST_SECOND)
    return seconds.set(beyond.fill_null(False), None) if beyond.any() else seconds


def _orders(text: pl.Series, file_format: FileFormat) -> pl.Series:
    own, orders = _date_order(text), file_format(_date_order)
    first, second = _leading_numbers(text)
    # Nobody writes the month first with dots.
    is_open = orders.is_null() & (first != second) & ~text.str.contains(r"^\d+\.")
    for example in text.filter(is_open | (own != orders)).head(1):
        raise InputError(
            f"the date {example!r} could have the day or the month first, for all that its file "
            f"shows: say which with --date-order dmy or --date-order mdy. If the year is first, "
            f"{_YEAR_FIRST}"
        )
    return orders


def _date_order(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars()
    first, second = _leading_numbers(text)
    day_first, month_first = (first > 12) & (second <= 12), (second > 12) & (first <= 12)
    year = text.str.extract(_DAY_AND_MONTH, 3).cast(pl.Int16, strict=False)
    day_first &= first < year  # 26/03/01 is likelier to be in 2026
    orders = pl.when(day_first).then(pl.lit("dmy")).when(month_first).then(pl.lit("mdy"))
    return pl.select(orders).to_series()


def _leading_numbers(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    first, second = (
        text.str.extract(_DAY_AND_MONTH, n).cast(pl.Int8, strict=False) for n in (1, 2)
    )
    return first, second
