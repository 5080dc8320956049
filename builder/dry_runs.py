"""Trying a job without a store: in a unit test, or on a sample of real input."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import polars as pl

from ..store.sizes import parse_size
from ..store.table.json_values import as_python
from .api.flow import Flow, new_flow
from .api.job import Job
from .api.pair_frames import KEY, decoded
from .engines import start_engine
from .options import BuildOptions, InputOptions, Sources, by_name
from .output.storable import MODEL, storable
from .output.tables import distinct
from .output.version import reporting_job_errors
from .rows.batches import stacked
from .runtime.engine import Engine
from .runtime.exchange import Exchange
from .runtime.progress import Progress
from .runtime.sorting import in_order

type Rows = Iterable[Mapping[str, Any] | str] | pl.DataFrame


class Result(dict[Any, Any]):
    """What a job would store, by key, with its `counters`."""

    counters: dict[str, int]


class Stage(NamedTuple):
    name: str
    rows: list[dict[str, Any]]


@contextmanager
def open_flow(
    job: Job, inputs: Sources, options: BuildOptions | None = None, progress: Progress | None = None
) -> Iterator[Flow]:
    """A flow that stores nothing, for work that ends in `collect`."""
    options = options or BuildOptions()
    with (
        tempfile.TemporaryDirectory(prefix="nightkv-", dir=options.work_dir) as scratch,
        start_engine(options, scratch) as engine,
    ):
        yield new_flow(job, engine, by_name(inputs), options, progress)


def run_in_memory(job: Job, rows: Rows | None = None, **named: Rows) -> Result:
    """Run a job in this process on dicts, lines of text or frames. Keywords are named inputs."""
    with in_this_process(job, {}) as flow:
        for name, given in (named if rows is None else {"": rows, **named}).items():
            path = _saved(given, Path(flow.runner.engine.new_file()))
            flow.runner.inputs.add(name, [path], InputOptions(format=Path(path).suffix[1:]))
        return stored_by(job, flow)


def peek(
    job: Job, inputs: Sources, options: InputOptions | None = None, sample: int = 1000
) -> list[Stage]:
    """Each stage's output when the job runs on the first `sample` rows of each input."""
    stages = []

    def look(name: str, exchange: Exchange) -> None:
        frame = stacked(exchange.whole().frames())
        is_pairs = KEY in frame.columns
        stages.append(Stage(name, _as_rows(decoded([frame])) if is_pairs else frame.to_dicts()))

    with in_this_process(job, inputs, options, sample) as flow:
        flow.runner.on_stage = look
        stored = stored_by(job, flow)
    return [*stages[:-1], Stage(stages[-1].name, _as_rows(stored.items()))]


@contextmanager
def in_this_process(
    job: Job, inputs: Sources, reading: InputOptions | None = None, sample: int | None = None
) -> Iterator[Flow]:
    options = BuildOptions(reading=reading or InputOptions())
    with tempfile.TemporaryDirectory() as scratch:
        engine = Engine(scratch, parse_size(options.memory))
        yield new_flow(job, engine, by_name(inputs), options, sample=sample)


def stored_by(job: Job, flow: Flow) -> Result:
    with reporting_job_errors():
        kept = [
            rows.transform(lambda frames, _: (f for f in frames if MODEL not in f)).keep()
            for rows in storable(job, flow)
        ]
        flow.complete([result for each in kept for result in each.results()])
    kind: Any = min((kind for each in kept for kind in each.exchange.value_types), default="bytes")
    unsorted = (frame for each in kept for frame in each.frames())
    frames = distinct(in_order(unsorted, ["key"], flow.runner.engine.scratch))
    pairs = (pair for frame in frames for pair in frame.iter_rows())
    result = Result((k.decode(errors="surrogateescape"), as_python(v, kind)) for k, v in pairs)
    result.counters = dict(flow.counters)
    return result


def _as_rows(pairs: Iterable[tuple[Any, Any]]) -> list[dict[str, Any]]:
    return [{"key": key, "value": value} for key, value in pairs]


def _saved(rows: Rows, stem: Path) -> str:
    """Rows go through the real readers, so that a test sees what a build would."""
    if isinstance(rows, pl.DataFrame):
        path = stem.with_suffix(".parquet")
        rows.write_parquet(path)
        return str(path)
    listed = list(rows)
    if all(isinstance(row, str) for row in listed):
        (path := stem.with_suffix(".lines")).write_bytes("".join(f"{r}\n" for r in listed).encode())
    else:
        (path := stem.with_suffix(".jsonl")).write_bytes(
            msgspec.json.Encoder().encode_lines(listed)
        )
    return str(path)
