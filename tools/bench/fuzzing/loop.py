"""The loop that mutates inputs. atheris has no build for our Python.

Nothing guides it, so each input is one of a few sound ones with a few changes.
"""

import random
import signal
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ....store import Store
from ....store.model import records, scores
from ...console import show
from ..harness import Bench
from . import files, parsers, values

_SECONDS = 120  # for each target
_SECONDS_AN_INPUT = 20
_FIXTURES = Path(__file__).resolve().parents[3] / "tests/fixtures"
_NOT_A_NUMBER, _INFINITY = b"\0\0\xc0\x7f", b"\0\0\x80\x7f"  # as float32
_EDGES = [_NOT_A_NUMBER, _INFINITY, b"\xff" * 8, b"9" * 10, b"null", b"\r\n"]
_EDGES += [bytes([byte]) for byte in b'\0\x7f\x80\xff-0 "\\{}[],:%']


class Target(NamedTuple):
    check: Callable[[bytes], None]  # it raises if anything is wrong
    corpus: list[bytes]


def targets() -> dict[str, Target]:
    first = sorted(p for p in (_FIXTURES / "format-1").rglob("*") if p.suffix in (".sst", ".json"))
    rows = [values.table_of([value] * 5) for value in values.VALUES[:2]]
    shop = Store(_FIXTURES / "format-2")
    manifest = shop.manifest(shop.live())
    assert manifest.serving
    model = [shop.folder(manifest.version).read(table.file) for table in manifest.model]
    return {
        "Redis commands": Target(parsers.commands, parsers.COMMANDS),
        "HTTP requests": Target(parsers.requests, parsers.REQUESTS),
        "JSON values": Target(values.one_input, values.VALUES),
        "stored rows": Target(files.one_input, rows),
        "a model's records": Target(partial(files.model, manifest.serving), model),
        "a store's files": Target(files.one_input, [file.read_bytes() for file in first]),
    }


def run(bench: Bench) -> None:
    # On the heap, where AddressSanitizer sees a write past their ends.
    for module in (scores, records):
        vars(module)["zeros"] = bytearray
    latest = bench.fresh("fuzz") / "latest-input"
    show(f"If this fails, the input is in {latest}.")
    for name, target in targets().items():
        deadline = time.monotonic() + bench.scaled(_SECONDS)
        with latest.open("wb", buffering=0) as file:
            for tried, data in enumerate(mutations(target.corpus, random.Random())):
                if time.monotonic() > deadline:
                    show(f"{name}: {tried:,} inputs, and none failed.")
                    break
                file.seek(0)
                file.truncate(file.write(data))
                signal.alarm(_SECONDS_AN_INPUT)  # it ends the process, even within compiled code
                target.check(data)
                signal.alarm(0)


def mutations(corpus: list[bytes], chance: random.Random) -> Iterator[bytes]:
    while True:
        data = bytearray(chance.choice(corpus))
        keeps_size = chance.random() < 0.5  # a table of another size is refused at the door
        for _ in range(chance.randint(1, 4)):
            other = chance.choice(corpus)
            borrowed = other[chance.randint(0, len(other)) :][: chance.randint(1, 32)]
            piece = chance.choice((b"", borrowed, chance.randbytes(1), chance.choice(_EDGES)))
            # A table's footer and indexes are at its end.
            from_end = chance.randint(0, chance.choice((128, len(data), len(data))))
            at = max(0, len(data) - from_end)
            replaced = len(piece) if keeps_size else chance.choice((0, chance.randint(1, 32)))
            data[at : at + replaced] = piece
        yield bytes(data)
