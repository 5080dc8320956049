"""Publishes a data frame that something else computed."""

from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from ..store import Store
from ..store.manifest import ValueType
from ..store.releases.draft import Outcome
from .builds import PathLike, build
from .errors import InputError
from .flow.dataset import Dataset, Plan
from .flow.flow import Flow
from .flow.spill import Frames
from .flow.task import Context
from .inputs.columns import Column
from .inputs.values import as_key
from .jobs.load import Load
from .options import BuildOptions


def publish_frame(
    frame: Any,
    store: Store | PathLike,
    key: str = "key",
    value: str | None = None,
    value_type: ValueType | None = None,
    options: BuildOptions | None = None,
) -> Outcome:
    """Store a Spark, Polars, pandas or Arrow table as `build load` would, through the same gates.

    A Spark DataFrame stays on its cluster: the executors write the tables.
    """
    options = options or BuildOptions()
    if session := getattr(frame, "sparkSession", None):
        options = replace(options, engine="spark", spark=session)
    else:
        frame = frame.collect() if isinstance(frame, pl.LazyFrame) else pl.DataFrame(frame)
    names = []
    for column in (Column("key", name=key), Column("value", name=value))[: 2 if value else 1]:
        if (found := column.find(frame.columns)) is None:
            raise InputError(f"the frame has no column {column.name!r} among {frame.columns}")
        names.append(found)
    job = partial(DataFrame, frame.select(*names) if value else frame, value_type, *names)
    return build(job, store, {}, options)


class DataFrame(Load):
    cache = False

    def __init__(
        self, frame: Any, value_type: ValueType | None, key: str, value: str | None = None
    ) -> None:
        super().__init__(value_type, key=key, value=value)
        self._frame = frame

    def run(self, flow: Flow) -> Dataset:
        frame, self._frame = self._frame, None  # the job travels to every task; the frame must not
        if isinstance(frame, pl.DataFrame):
            return flow.from_frame(frame).transform(self._selected)
        from .engines.spark import SparkEngine

        assert isinstance(flow.engine, SparkEngine)
        plan = Plan(flow, "read", flow.engine.tasks_over(frame))
        return Dataset(plan, lambda context: context.source).transform(self._selected)

    def _selected(self, frames: Frames, context: Context) -> Frames:
        for rows in frames:
            context.tally.rows += len(rows)
            others = rows.drop(self.key)
            values = (
                rows[self.value] if self.value else others.to_struct() if others.width else None
            )
            columns = {"key": as_key(rows[self.key]), "value" if self.value else "rest": values}
            yield self._pairs(pl.DataFrame(columns))
