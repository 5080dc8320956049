"""Builds a store's versions from files, with MapReduce jobs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .builds import build, rebuild
from .errors import BudgetError, InputError, JobError
from .job import Job
from .options import BuildOptions, InputOptions

if TYPE_CHECKING:
    from .flow.dataset import Dataset
    from .flow.flow import Flow
    from .flow.pairs import Pairs
    from .forgetting import forget, undo_forgetting
    from .frames import publish_frame
    from .inputs.columns import Column
    from .jobs.load import Load
    from .jobs.recommend.evaluation import evaluate
    from .jobs.recommend.job import Recommend
    from .jobs.top import Top
    from .trial import peek, run_in_memory

# These need Polars. They load on first use, so that a build's workers can start before it does.
_LAZY = {
    "Column": ".inputs.columns",
    "Dataset": ".flow.dataset",
    "Flow": ".flow.flow",
    "Load": ".jobs.load",
    "Pairs": ".flow.pairs",
    "Recommend": ".jobs.recommend.job",
    "Top": ".jobs.top",
    "evaluate": ".jobs.recommend.evaluation",
    "forget": ".forgetting",
    "undo_forgetting": ".forgetting",
    "peek": ".trial",
    "publish_frame": ".frames",
    "run_in_memory": ".trial",
}

__all__ = [
    "BudgetError",
    "BuildOptions",
    "Column",
    "Dataset",
    "Flow",
    "InputError",
    "InputOptions",
    "Job",
    "JobError",
    "Load",
    "Pairs",
    "Recommend",
    "Top",
    "build",
    "evaluate",
    "forget",
    "peek",
    "publish_frame",
    "rebuild",
    "run_in_memory",
    "undo_forgetting",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)
