"""A workbook's sheets as CSV, so that they go the way of any such file, titles and all."""

import csv
import io
from collections.abc import Callable
from datetime import date, timedelta
from decimal import Decimal
from typing import IO, Any

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

_DIGITS = 15  # a spreadsheet shows no more, and any more would be made up


def sheets_in(stream: IO[bytes], or_hidden: str | None) -> list[str]:
    """The names of the visible sheets that have cells."""
    return [
        sheet.name
        for sheet in CalamineWorkbook.from_filelike(stream).sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
        and (sheet.visible == SheetVisibleEnum.Visible or sheet.name == or_hidden)
    ]


def as_csv(stream: IO[bytes], name: str) -> bytes:
    sheet = CalamineWorkbook.from_filelike(stream).get_sheet_by_name(name, load_merged_cells=False)
    text = io.StringIO()
    if sheet.height:
        rows = (
            [_SPELLINGS.get(type(cell), str)(cell) for cell in row] for row in sheet.iter_rows()
        )
        csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def _number(number: float) -> str:
    if abs(number) >= 10**_DIGITS:
        return f"{number:.{_DIGITS - 1}E}"
    text = f"{number:.{_DIGITS}g}"
    return f"{Decimal(text):f}" if "e" in text else text


def _duration(duration: timedelta) -> str:
    """Hours go on past a day, as in `36:00:00`."""
    hours, rest = divmod(abs(duration), timedelta(hours=1))
    sign = "-" if duration < timedelta() else ""
    return f"{sign}{hours:02}{str(rest).removeprefix('0')}"


_SPELLINGS: dict[type, Callable[[Any], str]] = {
    float: _number,
    int: _number,
    bool: lambda flag: "true" if flag else "false",
    date: "{} 00:00:00".format,
    timedelta: _duration,
}
