"""Finds the reading options that apply to none of a build's files or columns."""

from collections.abc import Callable

from ..errors import InputError
from ..options import InputOptions
from .formats.delimited import Delimited
from .formats.json_lines import JsonLines
from .formats.lines import AccessLog
from .formats.reader import Reader
from .formats.textual import TextReader


def _reads(*kinds: str) -> Callable[[Reader], bool]:
    return lambda reader: any(column.kind in kinds for column in reader.selection.columns)


_APPLIES: dict[str, Callable[[Reader], bool]] = {
    "separator": lambda reader: isinstance(reader, Delimited),
    "quotes": lambda reader: isinstance(reader, Delimited),
    "encoding": lambda reader: isinstance(reader, TextReader),
    "unnest": lambda reader: isinstance(reader, JsonLines),
    "item_pattern": lambda reader: isinstance(reader, AccessLog),
    "time_format": _reads("time"),
    "date_order": _reads("time"),
    "decimal_mark": _reads("time", "number", "id"),
}


def without_effect(options: InputOptions, readers: list[Reader]) -> list[str]:
    return [
        f"--{name.replace('_', '-')}"
        for name, applies in _APPLIES.items()
        if getattr(options, name) and not any(map(applies, readers))
    ]


def check_columns_apply(options: InputOptions, readers: list[Reader]) -> None:
    """Taken for a choice of columns, it would let those through that were meant to stay out."""
    if options.columns and not any(isinstance(reader, Delimited) for reader in readers):
        raise InputError(
            f"--columns names the columns of a CSV file without a header, and "
            f"{readers[0].file.origin} has its own names. It does not choose among them"
        )
