"""The `nightkv` command."""

import sys
from importlib import import_module
from typing import Any
lazy from importlib.metadata import version

import click

from ..store import NightkvError
from ..store.errors import is_out_of_room
from ..store.log.objections import BlockedError
from .console import NOT_PUBLISHED, say, show_json

_NO_ROOM = (
    ". To make room, run `nightkv prune STORE --keep 2`, delete STORE/.work, "
    "or build with a --work-dir on another disk"
)

# Each command's module is imported on use: at 3 a.m., `rollback` should not wait for Polars.
_MODULES = {
    "demo": "demo",
    "build": "build",
    "evaluate": "evaluate",
    **dict.fromkeys(("serve", "wait"), "serve"),
    **dict.fromkeys(("get", "dump", "versions", "history"), "inspect"),
    "diff": "diff",
    "verify": "inspect",
    **dict.fromkeys(("rollback", "publish", "hold", "resume", "prune"), "release"),
    **dict.fromkeys(("forget", "copy"), "release"),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f".commands.{_MODULES[cmd_name]}", __package__)
        return getattr(module, cmd_name)  # type: ignore[no-any-return]

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # as in `nightkv dump | head`, which Click ends quietly
        except ModuleNotFoundError as error:
            raise click.ClickException(
                f"this command needs {error.name}, which an install for serving leaves out: "
                "run `pip install .` in a clone"
            ) from None
        except (NightkvError, OSError, click.ClickException) as error:
            is_usage = isinstance(error, click.ClickException)
            if ctx.meta.get("json"):
                show_json({"error": getattr(error, "format_message", error.__str__)()})
            if is_usage:
                raise
            say(f"Error: {error}" + _NO_ROOM * is_out_of_room(error))
            sys.exit(NOT_PUBLISHED if isinstance(error, BlockedError) else 1)


def _show_version(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        click.echo(f"nightkv {version('nightkv')}")
        context.exit()


@click.group("nightkv", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version.",
)
def main() -> None:
    """Build read-only key-value stores from logs, serve them, and roll them back.

    STORE is a path such as data/shop, or a URL such as s3://bucket/data/shop. To see it all
    work, run `nightkv demo`.
    """
