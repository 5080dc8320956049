"""Runs a job into a draft's folder, and describes the result."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from ...store import Manifest, NightkvError, clock
from ...store.erasure.forgotten import Forgotten
from ...store.gates.change_sets import Base
from ...store.releases.draft import Draft
from ...store.version.contents import Changes, InputInfo
from ...store.version.manifest import sources_of
from ..api.dataset import Dataset
from ..api.description import Description
from ..api.flow import Flow
from ..api.job import Job
from ..api.pair_frames import KEY, decode_key
from ..errors import JobError
from ..options import BuildOptions
from ..rows.batches import Frames
from ..runtime.accounts import JobAccounts
from ..runtime.task import TaskContext
from . import recipe
from .storable import storable
from .tables import write_tables
lazy from .changes import write_changed_tables


def write_version(
    job: Job, flow: Flow, draft: Draft, options: BuildOptions, base: Base | None
) -> Manifest:
    """With a `base`, the job's rows are changes to that."""
    if base and base.manifest.settings.get("compress"):
        options = replace(options, compress=True)
    name, settings = recipe.describe(job, options)
    flow.is_change_set = bool(base)
    rows = _rows_of(job, flow)

    changes = None
    if base:
        written, changes = write_changed_tables(
            rows, base, draft.folder, flow.parts, options.compress
        )
        settings["onto"] = base.manifest.version
        flow.say("changes", f"onto {base.manifest.version}: {changes}")
    else:
        written = write_tables(
            rows, draft.folder, flow.parts, compress=options.compress, has_model=bool(flow.serving)
        )
    flow.complete(written.results)
    if flow.runner.ledger:
        flow.runner.ledger.drop_unused()

    built = Manifest(
        version=draft.version,
        created=clock.stamp(),
        value_type=written.value_type or job.value_type or "json",
        tables=written.tables,
        model=written.model,
        parts=written.parts,
        job=name,
        settings=settings,
        work_dir=options.work_dir and os.path.abspath(options.work_dir),
    )
    built = _with_accounts(_as_described(built, flow), flow)
    if base and changes:
        return _as_changed(built, base.manifest, replace(changes, unmatched=flow.unmatched_deletes))
    return built


def _rows_of(job: Job, flow: Flow) -> list[Dataset]:
    with reporting_job_errors():
        rows = storable(job, flow)
    if flow.forgotten and not flow.runner.inputs.leave_out_forgotten:
        return [each.transform(partial(_without_keys, flow.forgotten)) for each in rows]
    return rows


def _as_described(built: Manifest, described: Description) -> Manifest:
    return replace(
        built,
        serving=described.serving,
        marks_visitors=bool(described.serving and described.serving.has_visitors),
        takes_changes=described.items is None,
        needs=described.needs,
        newest_event=described.newest_event,
        timeline=described.timeline,
        items=described.items,
        filled=described.filled,
        figures=described.figures,
    )


def _with_accounts(built: Manifest, flow: Flow) -> Manifest:
    """With what became of the rows that were read."""
    inputs, accounts = flow.runner.inputs, flow.runner.accounts
    files = inputs.infos()
    if accounts.rows_given:
        files.append(InputInfo(recipe.DATA_FRAME, 0, accounts.checksum_given, accounts.rows_given))
    skipped_later = dict(accounts.skipped_later)
    sources = {
        name: replace(source, **inputs.facts_of(name))
        for name, source in sources_of(files, skipped_later).items()
    }
    report = inputs.report() | _shuffles(accounts) | flow.report
    report["without effect"] += flow.without_effect
    return replace(
        built,
        sources=sources,
        inputs=files,
        skipped_later=skipped_later,
        counters=dict(sorted(flow.counters.items())),
        report=recipe.as_plain_json(report),
    )


def _as_changed(built: Manifest, base: Manifest, changes: Changes) -> Manifest:
    times = filter(None, (built.newest_event, base.believable_newest_event))
    changes = replace(changes, newest_event=built.newest_event)
    return replace(built, newest_event=max(times, default=None), changes=changes)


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
