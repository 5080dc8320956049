"""Feeds an input to the Redis parser: from its source and compiled, whole and in pieces."""

from pathlib import Path
from typing import Any

from ...server.redis import parser

# From its source too, so that its branches guide the fuzzer.
_source = Path(parser.__file__).with_name("parser.py")
_plain: dict[str, Any] = {"__name__": parser.__name__, "__package__": parser.__package__}
exec(compile(_source.read_text(), _source, "exec"), _plain)


def one_input(data: bytes) -> None:
    step, data = 1 + sum(data[:1]) % 9, data[1:]
    pieces = [data[at : at + step] for at in range(0, len(data), step)]
    whole = _parsed(_plain["Parser"](), [data])
    assert whole == _parsed(parser.Parser(), [data]) == _parsed(parser.Parser(), pieces)


def _parsed(reader: Any, chunks: list[bytes]) -> tuple[list[list[bytes]], str | None]:
    commands = []
    for chunk in chunks:
        reader.feed(chunk)
        while reader.has_more():
            commands += reader.take()
    return commands, reader.fault
