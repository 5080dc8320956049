"""Ten minutes of fuzzing: on a store's files, starting from the test fixture, or on commands.

An input that takes a new branch of nightkv's Python is kept, and mutated further. Compiled code
gives no such guidance. atheris has no build for our Python.
"""

import random
import resource
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from sys import monitoring
from types import CodeType
from typing import Self

import psutil

from ..console import show
from . import fuzz_files, fuzz_parser
from .harness import Bench

_SECONDS = 600
_SECONDS_AN_INPUT = 10
_MOST_MEMORY = 512 << 20  # beyond what the process has at the start
_PROJECT = Path(__file__).parents[2]
_FIXTURE = _PROJECT / "tests/fixtures/format-1"
_TOOL = monitoring.COVERAGE_ID
_BRANCHES = (monitoring.events.BRANCH_LEFT, monitoring.events.BRANCH_RIGHT)
_EDGES = (b"\0", b"\xff", b"\x7f", b"\x80", b"\xff" * 8, b"-", b"0", b"9" * 10, b"null", b"\r\n")


def run(bench: Bench) -> None:
    files = sorted(path for path in _FIXTURE.rglob("*") if path.suffix in (".sst", ".json"))
    _fuzz(bench, fuzz_files.one_input, [file.read_bytes() for file in files])


def parser(bench: Bench) -> None:
    commands = [
        b"1*2\r\n$3\r\nGET\r\n$1\r\nk\r\nGET 'a b'\r\n",
        b"2*0\r\n*-1\r\n*3\r\n$4\r\nMGET\r\n$0\r\n\r\n$12\r\nshop:user/42\r\n",
        b'3PING\n\r\nECHO "a\\b"\r\nGET / HTTP/1.1\r\n',
    ]
    _fuzz(bench, fuzz_parser.one_input, commands)


def _fuzz(bench: Bench, target: Callable[[bytes], None], corpus: list[bytes]) -> None:
    latest = bench.fresh("fuzz") / "latest-input"
    show(f"If this fails, the input is in {latest}.")
    chance = random.Random()
    deadline = time.monotonic() + bench.scaled(_SECONDS)
    tried = 0
    with _Coverage() as coverage, _memory_capped():
        while time.monotonic() < deadline:
            data = _mutated(corpus, chance)
            latest.write_bytes(data)
            branches = coverage.branches
            signal.alarm(_SECONDS_AN_INPUT)  # it ends the process, even within compiled code
            target(data)
            signal.alarm(0)
            if coverage.branches > branches:
                corpus.append(data)
            tried += 1
    show(f"{tried:,} inputs took {coverage.branches:,} branches, and none failed.")


def _mutated(corpus: list[bytes], chance: random.Random) -> bytes:
    data = bytearray(chance.choice(corpus))
    for _ in range(chance.randint(1, 4)):
        other = chance.choice(corpus)
        borrowed = other[chance.randint(0, len(other)) :][: chance.randint(1, 32)]
        piece = chance.choice((b"", borrowed, chance.randbytes(1), chance.choice(_EDGES)))
        # A table's footer and indexes are at its end.
        from_end = chance.randint(0, chance.choice((128, len(data))))
        at = max(0, len(data) - from_end)
        replaced = chance.choice((0, len(piece), len(piece), chance.randint(1, 32)))
        data[at : at + replaced] = piece
    return bytes(data)


@contextmanager
def _memory_capped() -> Iterator[None]:
    before = resource.getrlimit(resource.RLIMIT_DATA)
    most = psutil.Process().memory_info().data + _MOST_MEMORY
    resource.setrlimit(resource.RLIMIT_DATA, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


class _Coverage:
    """Counts the branches of nightkv's code that have been taken at least once."""

    branches = 0

    def __enter__(self) -> Self:
        monitoring.use_tool_id(_TOOL, "nightkv-fuzz")
        for event in _BRANCHES:
            monitoring.register_callback(_TOOL, event, self._on_branch)
        monitoring.set_events(_TOOL, sum(_BRANCHES))
        return self

    def __exit__(self, *exception: object) -> None:
        monitoring.free_tool_id(_TOOL)

    def _on_branch(self, code: CodeType, source: int, destination: int) -> object:
        if code.co_filename.startswith((f"{_PROJECT}/store", f"{_PROJECT}/server")):
            self.branches += 1
        return monitoring.DISABLE  # so each is reported once
