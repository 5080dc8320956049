"""Feeds an input to a parser, whole and in pieces. Both must give the same."""

from typing import Any
from urllib.parse import parse_qsl

import httptools

from ....server.http.arguments import Arguments
from ....server.http.parser import Parser as HttpParser
from ....server.redis.parser import Parser as RedisParser

type Request = tuple[bytes, dict[bytes, bytes], bytes]  # the target, the headers and the body

# An input's first byte chooses the size of its pieces.
COMMANDS = [
    b"1*2\r\n$3\r\nGET\r\n$1\r\nk\r\nGET 'a b'\r\n",
    b"2*0\r\n*-1\r\n*3\r\n$4\r\nMGET\r\n$0\r\n\r\n$12\r\nshop:user/42\r\n",
    b'3PING\n\r\nECHO "a\\b"\r\nGET / HTTP/1.1\r\n',
]
REQUESTS = [
    b"1GET /v1/s/keys/a%2Fb?n=10&x=%4+&&y HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer t\r\n\r\n",
    b"2POST /v1/s/lookup HTTP/1.1\r\nContent-Length: 3\r\n\r\nabc\r\nGET / HTTP/1.0\r\n\r\n",
    b"3POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\nab\r\n0\r\nA: b\r\n\r\n"
    b"HEAD /x HTTP/1.1\r\nConnection: a, close\r\nExpect: 100-continue\r\nA:\t\xe9\r\n\r\n",
]


def commands(data: bytes) -> None:
    whole, pieces = _cut(data)
    assert _commands_in(whole) == _commands_in(pieces)


def requests(data: bytes) -> None:
    """What we take for a request, llhttp must take for the same one, or refuse."""
    whole, pieces = _cut(data)
    ours, status = _requests_in(whole)
    assert (ours, status) == _requests_in(pieces)
    for (target, _, body), (its_target, its_body) in zip(ours, _Llhttp(whole[0]).found):  # noqa: B905
        assert body == its_body and (target == its_target or not its_target.startswith(b"/"))
    for target, _, _ in ours:
        _check_query(target.partition(b"?")[2])


def _cut(data: bytes) -> tuple[list[bytes], list[bytes]]:
    step, data = 1 + sum(data[:1]) % 9, data[1:]
    return [data], [data[at : at + step] for at in range(0, len(data), step)]


def _commands_in(chunks: list[bytes]) -> tuple[list[list[bytes]], str | None]:
    parser = RedisParser()
    found = []
    for chunk in chunks:
        parser.add(chunk)
        while parser.has_more():
            found += parser.take()
    return found, parser.fault


def _requests_in(chunks: list[bytes]) -> tuple[list[Request], int | None]:
    parser = HttpParser()
    found = []
    for chunk in chunks:
        parser.add(chunk)
        parser.parse()
        while parser.is_whole():
            found.append((parser.copy_of_target(), parser.headers(), parser.body()))
            parser.finish()
    return found, parser.problem and parser.problem.status


def _check_query(query: bytes) -> None:
    theirs: dict[bytes, list[bytes]] = {}
    for name, value in parse_qsl(query, keep_blank_values=True):
        theirs.setdefault(name, []).append(value)
    ours = Arguments(query).by_name
    assert ours | {b"": []} == theirs | {b"": []}  # no route reads an argument without a name


class _Llhttp:
    def __init__(self, data: bytes) -> None:
        self.found: list[tuple[bytes, bytes]] = []
        self._target = self._body = b""
        self._parser: Any = httptools.HttpRequestParser(self)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError, httptools.HttpParserUpgrade:
            return

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_body(self, part: bytes) -> None:
        self._body += part

    def on_message_complete(self) -> None:
        if not self._parser.should_upgrade():
            self.found.append((self._target, self._body))
        self._target = self._body = b""
