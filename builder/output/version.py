"""Runs a job into a draft's folder, and describes the result."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from ...store import Manifest, NightkvError, clock
from ...store.contents import InputInfo
from ...store.erasure.forgotten import Forgotten
from ...store.manifest import sources_of
from ...store.releases.change_sets import Base
from ...store.releases.draft import Draft
from ..api.flow import Flow, new_flow
from ..api.job import Job
from ..api.pair_frames import KEY, decode_key
from ..errors import JobError
from ..options import BuildOptions
from ..rows.batches import Frames
from ..runtime.accounts import JobAccounts
from ..runtime.engine import Engine
from ..runtime.progress import Progress
from ..runtime.task import TaskContext
from . import recipe
from .storable import storable
from .tables import write_tables
lazy from .changes import write_changed_tables


def write_version(
    job: Job,
    engine: Engine,
    sources: dict[str, list[str]],
    draft: Draft,
    workspace: Path,
    options: BuildOptions,
    progress: Progress | None,
    forgotten: Forgotten,
    previous: Manifest | None,
    base_for: Callable[[Flow], Base] | None,
) -> Manifest:
    ledger_in = workspace if job.cache and options.cache and engine.keeps_files else None
    flow = new_flow(
        job, engine, sources, options, progress, ledger_in=ledger_in, forgotten=forgotten
    )
    inputs, accounts = flow.runner.inputs, flow.runner.accounts
    base = base_for(flow) if base_for else None
    if base and base.manifest.settings.get("compress"):
        options = replace(options, compress=True)
    name, settings = recipe.describe(job, options)
    flow.previous = base.manifest if base else previous
    flow.is_change_set = bool(base)
    with reporting_job_errors():
        rows = storable(job, flow)
    if forgotten and not inputs.leave_out_forgotten:
        rows = [each.transform(partial(_without_keys, forgotten)) for each in rows]
    if base:
        written, changes = write_changed_tables(
            rows, base, draft.folder, flow.parts, options.compress
        )
        settings["onto"] = base.manifest.version
        flow.say("changes", f"onto {base.manifest.version}: {changes}")
    else:
        has_model = bool(flow.serving)
        written = write_tables(
            rows, draft.folder, flow.parts, compress=options.compress, has_model=has_model
        )
    tables, model, value_type, parts, results = written
    flow.when_stored(results)
    if flow.runner.ledger:
        flow.runner.ledger.drop_unused()
    given = [InputInfo(recipe.DATA_FRAME, 0, accounts.checksum_given, accounts.rows_given)]
    given = given if accounts.rows_given else []
    report = inputs.report() | _shuffles(accounts) | flow.report
    files, skipped_later = inputs.infos() + given, dict(accounts.skipped_later)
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
        filled=flow.filled,
        model=model,
        serving=flow.serving,
        marks_visitors=bool(flow.serving and flow.serving.has_visitors),
        sources=sources_read,
        inputs=files,
        skipped_later=skipped_later,
        newest_event=flow.newest_event,
        timeline=flow.timeline,
        counters=dict(sorted(flow.counters.items())),
        report=recipe.as_plain_json(report),
        work_dir=options.work_dir and os.path.abspath(options.work_dir),
    )
    if base:
        changes = replace(
            changes, newest_event=built.newest_event, unmatched=flow.unmatched_deletes
        )
        newest = filter(None, (built.newest_event, base.manifest.believable_newest_event))
        built = replace(built, newest_event=max(newest, default=None), changes=changes)
    return built


def _without_keys(forgotten: Forgotten, frames: Frames, context: TaskContext) -> Frames:
    for frame in frames:
        kept = frame.filter(~pl.Series(forgotten.flags(frame["key"].to_list()), dtype=pl.Boolean))
        context.count("forgotten keys", len(frame) - len(kept))
        yield kept


@contextmanager
def reporting_job_errors() -> Iterator[None]:
    try:
        yield
    except NightkvError, OSError:
        raise
    except Exception as error:
        raise JobError.reporting(error) from error


def _shuffles(accounts: JobAccounts) -> dict[str, Any]:
    skew = None
    if hot := max(accounts.hot_keys, key=lambda each: each.rows, default=None):
        key = decode_key(hot.key[0]) if hot.by == (KEY,) else ", ".join(map(str, hot.key))
        skew = {
            "stage": hot.stage,
            "key": str(key).lstrip("\0")[:200],
            "rows": hot.rows,
            "share": hot.share,
        }
    return {"skew": skew} | ({"joins": accounts.joins} if accounts.joins else {})
