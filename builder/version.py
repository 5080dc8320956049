"""Runs a job into a draft's folder, and describes the result."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from ..store import Manifest, NightkvError, clock
from ..store.contents import InputInfo
from ..store.forgotten import Forgotten
from ..store.manifest import sources_of
from ..store.releases.draft import Draft
from ..store.scrubbing import without_ids
from . import recipe
from .batches import Frames
from .engines.engine import Engine
from .engines.local import LocalEngine
from .errors import JobError
from .flow.flow import Flow
from .flow.pair_frames import KEY, decode_key
from .flow.shuffle import power_of_two
from .flow.task import Context
from .inputs.inputs import Inputs
from .job import Job
from .ledger import Ledger
from .options import BuildOptions
from .progress import Progress
from .storable import storable
from .tables import write_tables


def write_version(
    job: Job,
    engine: Engine,
    sources: dict[str, list[str]],
    draft: Draft,
    workspace: Path,
    options: BuildOptions,
    progress: Progress | None,
    forgotten: Forgotten,
) -> Manifest:
    name, settings = recipe.describe(job, options)
    inputs = Inputs(sources, options.reading, engine.new_file, forgotten=forgotten)
    cached = job.cache and options.cache and isinstance(engine, LocalEngine)
    ledger = Ledger(workspace, job) if cached else None
    fanout = power_of_two(options.partitions)
    flow = Flow(engine, inputs, job._tally, ledger=ledger, progress=progress, fanout=fanout)
    with reporting_job_errors():
        rows = storable(flow.run(job), job.value_type)
    if forgotten and not inputs.leave_out_forgotten:
        rows = rows.transform(partial(_without_keys, forgotten))
    tables, value_type, parts = write_tables(
        rows, draft.folder, job._parts, compress=options.compress
    )
    if ledger:
        ledger.drop_unused()
    given = [InputInfo(recipe.DATA_FRAME, 0, "", flow.rows_given)] if flow.rows_given else []
    report: dict[str, Any] = inputs.report() | {"skew": _worst_skew(flow)} | flow.report
    files, skipped_later = inputs.infos() + given, dict(flow.skipped_later)
    sources_read = {
        name: replace(source, **inputs.facts_of(name))
        for name, source in sources_of(files, skipped_later).items()
    }
    report["without effect"] += flow.without_effect
    built = Manifest(
        version=draft.version,
        created=clock.stamp(),
        value_type=value_type or job.value_type or "json",
        tables=tables,
        job=name,
        settings=settings,
        parts=parts,
        items=flow.items,
        sources=sources_read,
        inputs=files,
        skipped_later=skipped_later,
        newest_event=flow.newest_event,
        timeline=flow.timeline,
        counters=dict(sorted(flow.counters.items())),
        report=recipe.as_plain_json(report),
        work_dir=options.work_dir and os.path.abspath(options.work_dir),
    )
    return without_ids(built, forgotten.flags) if forgotten else built


def _without_keys(forgotten: Forgotten, frames: Frames, context: Context) -> Frames:
    for frame in frames:
        kept = frame.filter(~pl.Series(forgotten.flags(frame["key"].to_list()), dtype=pl.Boolean))
        context.tally.counters["forgotten keys"] += len(frame) - len(kept)
        yield kept


@contextmanager
def reporting_job_errors() -> Iterator[None]:
    try:
        yield
    except (NightkvError, OSError):
        raise
    except Exception as error:
        raise JobError.reporting(error) from error


def _worst_skew(flow: Flow) -> dict[str, Any] | None:
    """The key with the most rows in any shuffle, estimated from samples."""
    hot = [(rows, key, stage) for stage in flow.stages for key, rows in stage["hot"]]
    if not hot:
        return None
    rows, key, stage = max(hot, key=lambda entry: entry[0])
    shown = decode_key(key[0]) if stage["by"] == (KEY,) else ", ".join(map(str, key))
    share = round(min(1, rows / stage["rows"]), 3)
    return {"stage": stage["name"], "key": str(shown)[:200], "rows": rows, "share": share}
