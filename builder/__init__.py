"""Builds a store's versions from files, with MapReduce jobs.

Each name loads on first use, so that a build's workers can start before Polars has loaded here.
"""

lazy from ..store.gates.gates import Gates
lazy from .api.dataset import Dataset, Kept, Partitioned
lazy from .api.flow import Flow
lazy from .api.job import Job
lazy from .api.pairs import Pairs
lazy from .builds import build, rebuild
lazy from .dry_runs import open_flow, peek, run_in_memory
lazy from .errors import BudgetError, InputError, JobError
lazy from .forgetting import forget, undo_forgetting
lazy from .frames import publish_frame
lazy from .inputs.columns import Column, Condition
lazy from .jobs.load import Load
lazy from .jobs.recommend.evaluation import evaluate
lazy from .jobs.recommend.job import Recommend
lazy from .jobs.top import Top
lazy from .options import PLACEHOLDERS, BuildOptions, InputOptions, Sources
lazy from .rows.batches import Frames, detached
lazy from .rows.values import as_id, as_json, as_text, is_json, json_column
lazy from .runtime.broadcast import Broadcast
lazy from .runtime.progress import Progress
lazy from .runtime.shuffle import buckets_of
lazy from .runtime.task import TaskContext

__all__ = [
    "PLACEHOLDERS",
    "Broadcast",
    "BudgetError",
    "BuildOptions",
    "Column",
    "Condition",
    "Dataset",
    "Flow",
    "Frames",
    "Gates",
    "InputError",
    "InputOptions",
    "Job",
    "JobError",
    "Kept",
    "Load",
    "Pairs",
    "Partitioned",
    "Progress",
    "Recommend",
    "Sources",
    "TaskContext",
    "Top",
    "as_id",
    "as_json",
    "as_text",
    "buckets_of",
    "build",
    "detached",
    "evaluate",
    "forget",
    "is_json",
    "json_column",
    "open_flow",
    "peek",
    "publish_frame",
    "rebuild",
    "run_in_memory",
    "undo_forgetting",
]
