"""Trying a job without a store: in a unit test, or on a sample of real input."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import polars as pl

from ..store.sizes import parse_size
from .batches import stacked
from .builds import Sources, by_name
from .engines.engine import Engine
from .flow.exchange import Exchange
from .flow.flow import Flow
from .flow.pair_frames import KEY, decoded
from .flow.sorting import in_order
from .inputs.inputs import Inputs
from .job import Job
from .options import BuildOptions, InputOptions
from .storable import VALUE_TYPES, storable
from .tables import distinct
from .version import reporting_job_errors

Rows = Iterable[Mapping[str, Any] | str] | pl.DataFrame
_BUDGET = parse_size(BuildOptions.memory)


class Result(dict[Any, Any]):
    """What a job would store, by key, with its `counters`."""

    counters: dict[str, int]


class Stage(NamedTuple):
    name: str
    rows: list[dict[str, Any]]


def run_in_memory(job: Job, rows: Rows | None = None, **named: Rows) -> Result:
    """Run a job in this process on dicts, lines of text or frames. Keywords are named inputs."""
    with tempfile.TemporaryDirectory() as scratch:
        given = named if rows is None else {"": rows, **named}
        sources = {name: [_saved(given[name], Path(scratch, f"input-{name}"))] for name in given}
        engine = Engine(scratch, _BUDGET)
        inputs = Inputs({}, InputOptions(), engine.new_file)
        for name, (path,) in sources.items():
            inputs.add(name, [path], InputOptions(format=Path(path).suffix[1:]))
        flow = Flow(engine, inputs, job._tally)
        result = _stored(job, flow)
        result.counters = dict(flow.counters)
        return result


def peek(
    job: Job, inputs: Sources, options: InputOptions | None = None, sample: int = 1000
) -> list[Stage]:
    """Each stage's output when the job runs on the first `sample` rows of each input."""
    with tempfile.TemporaryDirectory() as scratch:
        engine = Engine(scratch, _BUDGET)
        sampled = Inputs(by_name(inputs), options or InputOptions(), engine.new_file, sample)
        flow, stages = Flow(engine, sampled, job._tally), []

        def look(name: str, exchange: Exchange) -> None:
            frame = stacked(exchange.whole().frames())
            is_pairs = KEY in frame.columns
            stages.append(Stage(name, _as_rows(decoded([frame])) if is_pairs else frame.to_dicts()))

        flow.on_stage = look
        stored = _stored(job, flow)
        return [*stages[:-1], Stage(stages[-1].name, _as_rows(stored.items()))]


def _stored(job: Job, flow: Flow) -> Result:
    with reporting_job_errors():
        kept = storable(flow.run(job), job.value_type).keep()
    kinds = {kind for notes in kept.notes() for kind in notes.get(VALUE_TYPES, ())}
    decode: Any = (
        msgspec.json.decode if "json" in kinds else bytes.decode if "text" in kinds else bytes
    )
    frames = distinct(in_order(kept.frames(), ["key"], flow.engine.scratch))
    pairs = (pair for frame in frames for pair in frame.iter_rows())
    return Result((key.decode(errors="surrogateescape"), decode(value)) for key, value in pairs)


def _as_rows(pairs: Iterable[tuple[Any, Any]]) -> list[dict[str, Any]]:
    return [{"key": key, "value": value} for key, value in pairs]


def _saved(rows: Rows, stem: Path) -> str:
    """Rows go through the real readers, so that a test sees what a build would."""
    if isinstance(rows, pl.DataFrame):
        rows.write_parquet(path := stem.with_suffix(".parquet"))
        return str(path)
    listed = list(rows)
    if all(isinstance(row, str) for row in listed):
        (path := stem.with_suffix(".lines")).write_bytes("".join(f"{r}\n" for r in listed).encode())
    else:
        (path := stem.with_suffix(".jsonl")).write_bytes(
            msgspec.json.Encoder().encode_lines(listed)
        )
    return str(path)
