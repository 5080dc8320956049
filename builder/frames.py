"""Publishes a data frame that something else computed."""

from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from ..store import Store
from ..store.manifest import ValueType
from ..store.releases.draft import Outcome
from .api.dataset import Dataset
from .api.flow import Flow
from .builds import build
from .errors import InputError
from .inputs.columns import Names
from .inputs.formats.reader import nulls
from .jobs.load import Load
from .options import BuildOptions, PathLike
from .rows.batches import Frames
from .rows.values import as_key
from .runtime.runner import Plan
from .runtime.task import TaskContext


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
        index = [name for name in getattr(getattr(frame, "index", None), "names", ()) if name]
        frame = _as_polars(frame.reset_index() if key in index else frame)
    names = []
    for wanted in filter(None, (key, value)):
        if len(found := Names(frame.columns).find(wanted)) != 1:
            raise InputError(f"the frame has no column {wanted!r} among {frame.columns}")
        names.append(found[0].names[0])
    job = partial(DataFrame, frame.select(*names) if value else frame, value_type, *names)
    return build(job, store, {}, options)


def _as_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    import pyarrow

    from .inputs.arrow import as_frame

    if not hasattr(frame, "index"):
        return (
            as_frame(pyarrow.table(frame))
            if hasattr(frame, "__arrow_c_stream__")
            else pl.DataFrame(frame)
        )
    columns = {}
    for name, column in frame.items():
        try:
            columns[str(name)] = pyarrow.array(column, from_pandas=True)
        except (pyarrow.ArrowException, TypeError) as error:
            raise InputError(f"the column {name!r} can't be stored: {error}") from None
    return as_frame(pyarrow.table(columns))


class DataFrame(Load):
    cache = False

    def __init__(
        self, frame: Any, value_type: ValueType | None, key: str, value: str | None = None
    ) -> None:
        super().__init__(value_type, key=key, value=value)
        self._frame = frame

    def run(self, flow: Flow) -> Dataset:
        flow.parts = ()
        frame, self._frame = self._frame, None  # the job travels to every task; the frame must not
        if isinstance(frame, pl.DataFrame):
            return flow.from_frame(frame).transform(self._selected)
        from .engines.spark import SparkEngine

        assert isinstance(flow.runner.engine, SparkEngine)
        plan = Plan(flow.runner, "read", flow.runner.engine.tasks_over(frame))
        return Dataset(plan, lambda context: context.source).transform(self._selected)

    def _selected(self, frames: Frames, context: TaskContext) -> Frames:
        for rows in frames:
            context.tally.rows += len(rows)
            others = rows.drop(self.key)
            values = (
                rows[self.value]
                if self.value
                else others.to_struct()
                if others.width
                else nulls(len(rows))
            )
            pairs = pl.DataFrame({"key": as_key(rows[self.key]), "value": values})
            for name in ("key", "value") if self.value else ("key",):
                self.skip(f"no {name}", pairs[name].null_count())
                pairs = pairs.drop_nulls(name)
            yield self._pairs(pairs)
