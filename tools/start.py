"""Starts the `nightkv` command."""

import atexit
import gc

lazy from . import cli


def main() -> None:
    # Imports make many objects and next to no garbage. To search them for it, as they load and
    # again at the exit, would take a sixth of a small command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    cli.main()
