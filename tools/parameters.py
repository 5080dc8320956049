"""Types of arguments that several commands take."""

from collections.abc import Callable
from typing import Any

import click

from ..store import Store, clock
from ..store.sizes import parse_size


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """Text that `parse` reads, or refuses with a ValueError. Other values are already read."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except (ValueError, LookupError) as error:
            self.fail(str(error), param, ctx)


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def _percent(text: str) -> float:
    percent = float(text.removesuffix("%"))
    if not 0 <= percent <= 100:
        raise ValueError(f"{text!r} is not from 0% to 100%")
    if 0 < percent < 1 and not text.endswith("%"):
        raise ValueError(f"{text!r} could be {text}% or {100 * percent:g}%: write the % sign")
    return percent


STORE = Parsed("store", Store)
SIZE = Parsed("size", parse_size)
DURATION = Parsed("duration", clock.duration)
SHARE = Parsed("percent", _percent)
NAMES = Parsed("a,b,...", lambda text: [name.strip() for name in text.split(",")])
ASSIGNMENT = Parsed("name=value", _assignment)
POSITIVE = click.IntRange(min=1)


def together[F: Callable[..., Any]](*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


store_argument = click.argument("store", type=STORE)
json_option = click.option(
    "--json",
    "as_json",
    is_flag=True,
    is_eager=True,
    callback=lambda context, _, asked: context.meta.setdefault("json", asked),  # for any failure
    help='Give the result as JSON, or {"error": ...}.',
)
retention_options = together(
    click.option(
        "--keep", type=POSITIVE, default=7, show_default=True, help="Published versions to keep."
    ),
    click.option(
        "--keep-unpublished",
        type=click.IntRange(min=0),
        default=2,
        show_default=True,
        help="Unpublished and withdrawn versions to keep.",
    ),
    click.option(
        "--older-than", type=DURATION, help="Also prune versions older than this, as in 30d."
    ),
)
