"""Ten minutes of atheris: on a store's files, starting from the test fixture, or on commands."""

import subprocess
import sys
from pathlib import Path

from .harness import Bench

_SECONDS = 600
_FIXTURE = Path(__file__).parents[2] / "tests/fixtures/format-1"


def run(bench: Bench) -> None:
    corpus = bench.fresh("fuzz")
    files = (path for path in _FIXTURE.rglob("*") if path.suffix in (".sst", ".json"))
    for number, file in enumerate(files):
        (corpus / str(number)).write_bytes(file.read_bytes())
    _fuzz(bench, "fuzz_target", corpus)


def parser(bench: Bench) -> None:
    corpus = bench.fresh("fuzz")
    (corpus / "commands").write_bytes(b"1*2\r\n$3\r\nGET\r\n$1\r\nk\r\nGET 'a b'\r\n")
    _fuzz(bench, "fuzz_parser", corpus)


def _fuzz(bench: Bench, target: str, corpus: Path) -> None:
    limits = [f"-max_total_time={bench.scaled(_SECONDS)}", "-timeout=10", "-rss_limit_mb=512"]
    command = [sys.executable, "-m", f"{__package__}.{target}", str(corpus), *limits]
    subprocess.run(command, cwd=corpus.parent, check=True)
