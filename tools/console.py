"""Results go to standard output, and everything else to standard error."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import click

# Text from logs must not be able to steer a terminal.
_CONTROL = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


NOT_PUBLISHED = 3  # the exit status


def say(message: str) -> None:
    click.echo(_inert(message), err=True)


def show(result: str) -> None:
    click.echo(_inert(result))


def show_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))


def table(rows: Iterable[Sequence[object]], right: Sequence[int] = ()) -> str:
    """Aligned columns that `grep` and `awk` can still read. Those in `right` align right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligned = (
        [
            cell.rjust(widths[n]) if n in right else cell.ljust(widths[n])
            for n, cell in enumerate(row)
        ]
        for row in cells
    )
    return "\n".join("  ".join(row).rstrip() for row in aligned)


def _inert(text: str) -> str:
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def say_debts(debts: Sequence[object]) -> None:
    if debts:
        lines = "".join(f"\n  {debt}" for debt in debts)
        say(f"The live version lacks these, and later change sets wait for them in turn:{lines}")
