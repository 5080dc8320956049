"""Publishes a data frame that something else computed."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import polars as pl
from xxhash import xxh3_128_hexdigest
lazy import pyarrow

from ..store import Store
from ..store.manifest import ValueType
from ..store.releases.outcome import Outcome
from .api.dataset import Dataset
from .api.flow import Flow
from .builds import run_build
from .errors import InputError
from .inputs.columns import Column, Names, Pick
from .inputs.formats.reader import nulls
from .inputs.numbers import Proof
from .inputs.times import as_time
from .jobs.load import Columns, Load, named
from .options import BuildOptions, InputOptions, PathLike
from .rows.batches import Frames
from .rows.values import as_object, as_text, joined_key
from .runtime.runner import Plan
from .runtime.task import TaskContext
lazy from .engines.spark import SparkEngine
lazy from .inputs.arrow import as_frame

log = logging.getLogger("nightkv")


def publish_frame(
    frame: Any,
    store: Store | PathLike,
    key: str | Sequence[str] = "key",
    value: str | Sequence[str] | None = None,
    value_type: ValueType | None = None,
    options: BuildOptions | None = None,
    *,
    time: str | None = None,
    delete_when: str | None = None,
) -> Outcome:
    """Store a Spark, Polars, pandas or Arrow table as `build load` would, through the same gates.

    A Spark DataFrame stays on its cluster: the executors write the tables.
    """
    options = options or BuildOptions()
    if session := getattr(frame, "sparkSession", None):
        options = replace(options, engine="spark", spark=session)
    settings = {"key": key, "value": value, "time": time, "delete_when": delete_when}
    # All that can fail does so within the build, so that a change set is owed by then.
    table = cache(partial(_as_table, frame, key, value, time))

    def job() -> DataFrame:
        return DataFrame(table(), value_type, **settings)

    def checksum() -> str:
        return _checksum(table())

    known = None
    if options.onto and not (session or isinstance(frame, pl.LazyFrame)):
        with suppress(InputError):  # the build raises it again
            known = checksum()  # so that a retry is known for one, wherever this is killed
    outcome = run_build(job, store, {}, options, checksum=known or checksum)
    for note in outcome.notes:
        log.warning("%s: %s", outcome.version, note)
    return outcome


def _as_table(frame: Any, *columns: Columns) -> Any:
    """A Spark DataFrame as it is, and any other as one of Polars."""
    if hasattr(frame, "sparkSession"):
        return frame
    index = [name for name in getattr(getattr(frame, "index", None), "names", ()) if name]
    names = list(filter(None, map(named, columns)))
    wanted = {*names, *",".join(names).split(",")}
    return _as_polars(frame.reset_index() if wanted.intersection(index) else frame)


def _checksum(table: Any) -> str:
    """Of its columns' names and its rows, in whatever order those come."""
    if isinstance(table, pl.DataFrame):
        rows = table.hash_rows().to_numpy().sum().tobytes() if table.width else b""
    else:
        summed = "sum(cast(xxhash64(to_json(struct(*))) as decimal(38)))"
        rows = str(table.selectExpr(summed).first()[0]).encode()
    return xxh3_128_hexdigest(ascii(table.columns).encode() + rows)


def _as_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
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

    def __init__(self, frame: Any, value_type: ValueType | None, **parameters: Any) -> None:
        super().__init__(value_type, **parameters)
        self._frame = frame
        self._picks: dict[str, Pick] = {}

    def rows(self, flow: Flow, name: str) -> Dataset:
        frame, self._frame = self._frame, None  # the job travels to every task; the frame must not
        if isinstance(frame, pl.DataFrame):
            flow.runner.accounts.checksum_given = _checksum(frame)
        self._picks = picks = dict(self._picks_among(frame.columns))
        if self.value:
            frame = frame.select(*dict.fromkeys(n for pick in picks.values() for n in pick.names))
        select = partial(self._selected, flow.reading)
        if isinstance(frame, pl.DataFrame):
            return flow.from_frame(frame).transform(select)
        assert isinstance(flow.runner.engine, SparkEngine)
        plan = Plan(flow.runner, "read", flow.runner.engine.tasks_over(frame))
        return Dataset(plan, lambda context: context.source).transform(select)

    def _picks_among(self, names: list[str]) -> Iterator[tuple[str, Pick]]:
        for column in (
            Column("key", "key", named(self.key)),
            Column("value", "any", named(self.value)),
            Column("time", "time", named(self.time)),
            Column("delete-when", "text", self.delete_when and self.delete_when.partition("=")[0]),
        ):
            if column.name:
                if len(found := list(Names(names).candidates(column))) != 1:
                    raise InputError(f"the frame has no column {column.name!r} among {names}")
                yield column.role, found[0][1]

    def _selected(self, reading: InputOptions, frames: Frames, context: TaskContext) -> Frames:
        picks = self._picks
        taken = {name for role, pick in picks.items() if role != "time" for name in pick.names}
        for rows in frames:
            context.tally.rows += len(rows)
            own, others = {r: rows.select(p.names) for r, p in picks.items()}, rows.drop(taken)
            columns = {"key": joined_key(own["key"])}
            if "value" not in own:
                columns["value"] = others.to_struct() if others.width else nulls(len(rows))
            else:
                is_joined = picks["value"].is_joined
                columns["value"] = as_object(own["value"]) if is_joined else own["value"][:, 0]
            if "time" in own:
                time = own["time"][:, 0]
                columns["time"] = as_time(time, reading, partial(_first_proof, time))
            if "delete-when" in own:
                columns["delete-when"] = as_text(own["delete-when"][:, 0])
            self.skip("no key", columns["key"].null_count())
            yield pl.DataFrame(columns).drop_nulls("key")


def _first_proof(column: pl.Series, proof: Proof) -> pl.Series:
    found = proof(as_text(column)).drop_nulls().first()
    return pl.repeat(found, len(column), dtype=pl.String, eager=True)
