"""Publishes a data frame that something else computed."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import polars as pl
from xxhash import xxh3_128_hexdigest
lazy import pyarrow
lazy from pyspark.sql.pandas.types import to_arrow_schema

from ..store import Store
from ..store.erasure.forgotten import Forgotten
from ..store.releases.outcome import Outcome
from ..store.version.manifest import ValueType
from .api.dataset import Dataset
from .api.flow import Flow
from .builds import run_build
from .errors import InputError
from .inputs.accounts import Accounts
from .inputs.choice import choose
from .inputs.columns import Column, Pick
from .inputs.evidence import candidates_of
from .inputs.file import InputFile
from .inputs.formats.in_memory import InMemory
from .inputs.formats.reader import FileReader
from .inputs.inputs import check_malformed
from .inputs.reading import selected
from .inputs.survey import Portion, Surveyed
from .jobs.load import Columns, Load, named
from .options import BuildOptions, InputOptions, PathLike
from .rows.batches import Frames
from .rows.values import INFINITIES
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

    def _report(self, flow: Flow, seen: list[Any]) -> None:
        check_malformed("the frame", flow.runner.accounts.given, flow.reading.max_malformed)
        super()._report(flow, seen)

    def rows(self, flow: Flow, name: str, columns: list[Column]) -> Dataset:
        frame, self._frame = self._frame, None  # the job travels to every task; the frame must not
        is_local = isinstance(frame, pl.DataFrame)
        if is_local:
            flow.runner.accounts.checksum_given = _checksum(frame)
        reader, picks = _surveyed(frame if is_local else _no_rows_of(frame), columns, flow.reading)
        if self.value:
            needed = {reader.paths[name][0] for pick in picks.values() for name in pick.sources}
            frame = frame.drop(*(name for name in frame.columns if name not in needed))
        select = partial(_selected, reader, picks, columns)
        if is_local:
            return flow.from_frame(frame).transform(select)
        assert isinstance(flow.runner.engine, SparkEngine)
        plan = Plan(flow.runner, "read", flow.runner.engine.tasks_over(frame))
        return Dataset(plan, lambda context: context.source).transform(select)


def _no_rows_of(frame: Any) -> pl.DataFrame:
    return pl.DataFrame(to_arrow_schema(frame.schema, timezone="UTC").empty_table())


def _surveyed(
    frame: pl.DataFrame, columns: list[Column], options: InputOptions
) -> tuple[FileReader, dict[str, Pick]]:
    reader = InMemory([InputFile("the frame", "", 0, None)], options, [frame])
    reader.survey(columns)
    [picks] = choose(columns, [Surveyed(reader, candidates_of(reader, columns), 1)]).picks
    return replace(reader, parts=[]), picks


def _selected(
    reader: FileReader,
    picks: dict[str, Pick],
    columns: list[Column],
    frames: Frames,
    context: TaskContext,
) -> Frames:
    accounts, tally = Accounts(), context.tally
    for rows in frames:
        tally.rows += len(rows)
        portion = Portion(replace(reader, parts=[rows], detected={}), rows, picks)
        # Forgotten keys are left out when they are stored.
        yield from selected(portion, accounts, tally, columns, Forgotten())
    [account] = accounts.files
    tally.accounts.append(account)
    for reason, count in account.skipped.items():
        tally.skip(reason, count)
    tally.count(INFINITIES, accounts.infinities)
