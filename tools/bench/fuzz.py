"""Ten minutes of `fuzz_target`, starting from the files of the test fixture."""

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
    limits = [f"-max_total_time={bench.scaled(_SECONDS)}", "-timeout=10", "-rss_limit_mb=512"]
    command = [sys.executable, "-m", f"{__package__}.fuzz_target", str(corpus), *limits]
    subprocess.run(command, cwd=corpus.parent, check=True)
