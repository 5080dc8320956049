"""An option that would have no effect is a mistake, and is refused as one."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import click
from click.core import ParameterSource


class Command(click.Command):
    """Click would take the last of an option that is given twice, and drop the first in silence."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for option in given:
            if given.count(option) > 1 and not (
                option.multiple or getattr(option, "is_flag", False)
            ):
                raise click.UsageError(f"{option.opts[0]} is given twice, and takes one value", ctx)
        return super().parse_args(ctx, args)


def command(**settings: Any) -> Callable[[Callable[..., None]], Command]:
    return click.command(cls=Command, **settings)


def typed_options() -> list[str]:
    """Those on the command line. A `--config` file may hold more than one command needs."""
    context = click.get_current_context()
    return [
        option.opts[0]
        for option in context.command.params
        if isinstance(option, click.Option)
        and context.get_parameter_source(str(option.name)) is ParameterSource.COMMANDLINE
    ]


def refuse(options: Iterable[str], why: str) -> None:
    for option in sorted(set(options) & set(typed_options())):
        raise click.UsageError(f"{option} has no effect {why}")


def as_dict(option: str, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    values = defaultdict(set)
    for name, value in pairs:
        values[name].add(value)
        if len(values[name]) > 1:
            raise click.UsageError(f"{option} sets {name} twice")
    return {name: value for name, (value,) in values.items()}
