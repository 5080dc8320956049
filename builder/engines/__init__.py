"""Engines schedule tasks and move their output. What a task computes is none of their business."""

from ...store.machine import available_memory
from ...store.sizes import parse_size
from ..options import BuildOptions
from ..runtime.engine import Engine
from .local import LocalEngine
lazy from .spark import SparkEngine


def start_engine(options: BuildOptions, scratch: str) -> Engine:
    budget = parse_size(options.memory)
    if options.engine == "local" and options.spark is None:
        return LocalEngine(scratch, available_memory(budget), options.workers)
    return SparkEngine(scratch, budget, options.spark)
