"""Feeds an input to the Redis parser, whole and in pieces."""

from ...server.redis.parser import Parser


def one_input(data: bytes) -> None:
    step, data = 1 + sum(data[:1]) % 9, data[1:]
    pieces = [data[at : at + step] for at in range(0, len(data), step)]
    assert _parsed([data]) == _parsed(pieces)


def _parsed(chunks: list[bytes]) -> tuple[list[list[bytes]], str | None]:
    reader = Parser()
    commands = []
    for chunk in chunks:
        reader.add(chunk)
        while reader.has_more():
            commands += reader.take()
    return commands, reader.fault
