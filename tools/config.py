"""`--config`: a command's options in a TOML file."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any
lazy import tomllib

import click

from .parameters import NAMES


def config_option[F: Callable[..., Any]](
    may_be_passed_over: Callable[[str], bool] = lambda key: False,
) -> Callable[[F], F]:
    return click.option(
        "--config",
        type=click.Path(exists=True, dir_okay=False),
        is_eager=True,
        expose_value=False,
        callback=partial(_read_config, may_be_passed_over),
        help="A TOML file of options. The command line overrides it.",
    )


def _read_config(
    may_be_passed_over: Callable[[str], bool],
    context: click.Context,
    _: click.Parameter,
    path: str | None,
) -> None:
    """A TOML file's keys are the options' names, and the arguments'."""
    if path is None:
        return
    try:
        with open(path, encoding="utf-8-sig") as file:
            config = tomllib.loads(file.read())
    except ValueError as error:
        raise click.BadParameter(f"{path} is not TOML: {error}") from None
    known = {name.lstrip("-"): param for param in context.command.params for name in param.opts}
    context.default_map = {}
    for key, value in config.items():
        param = known.get(key.replace("_", "-"))
        if param is None and may_be_passed_over(key):
            continue
        if param is None or key == "config":
            raise click.BadParameter(f"{path} sets {key!r}, which is no option of this command")
        many = (
            param.multiple or param.nargs == -1 or (param.type is NAMES and isinstance(value, list))
        )
        if isinstance(value, dict | list) and not many:
            raise click.BadParameter(f"{path} gives {key!r} several values, and it takes one")
        if isinstance(value, dict):
            value = [f"{name}={_spelled(entry)}" for name, entry in value.items()]
        elif isinstance(value, list):
            value = list(map(str, value))
        else:
            value = [str(value)] if param.multiple or param.nargs == -1 else str(value)
        context.default_map[str(param.name)] = value


def _spelled(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
