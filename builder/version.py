"""Runs a job into a draft's folder, and describes the result."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..store import Manifest, NightkvError, clock
from ..store.manifest import InputInfo
from ..store.releases.draft import Draft
from . import recipe
from .engines.engine import Engine
from .engines.local import LocalEngine
from .errors import JobError
from .flow.flow import Flow
from .flow.pair_frames import KEY, decode_key
from .flow.shuffle import power_of_two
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
) -> Manifest:
    name, settings = recipe.describe(job, options)
    inputs = Inputs(sources, options.reading, engine.new_file)
    cached = job.cache and options.cache and isinstance(engine, LocalEngine)
    ledger = Ledger(workspace / "ledger", job._identity()) if cached else None
    fanout = power_of_two(options.partitions)
    flow = Flow(engine, inputs, job._tally, ledger=ledger, progress=progress, fanout=fanout)
    with reporting_job_errors():
        rows = storable(job.run(flow), job.value_type)
    tables, value_type = write_tables(rows, draft.folder, compress=options.compress)
    if ledger:
        ledger.forget_unused()
    given = [InputInfo(recipe.DATA_FRAME, 0, "", flow.rows_given)] if flow.rows_given else []
    report: dict[str, Any] = inputs.report() | {"skew": _worst_skew(flow)} | flow.report
    report["without effect"] += flow.without_effect
    return Manifest(
        version=draft.version,
        created=clock.stamp(),
        value_type=value_type or job.value_type or "json",
        tables=tables,
        job=name,
        settings=settings,
        inputs=inputs.infos() + given,
        skipped_later=dict(flow.skipped_later),
        newest_event=flow.newest_event,
        counters=dict(sorted(flow.counters.items())),
        report=recipe.as_plain_json(report),
    )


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
