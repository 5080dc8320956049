from dataclasses import asdict, fields, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from ....store import clock
from ....store.contents import plain
from ....store.lists import ITEM, POPULAR, USER
from ... import Dataset, Flow, Frames, InputOptions, Job, JobError, Kept, Partitioned, as_id
from .catalogue import CATALOGUE, Catalogue
from .events import EventReader
from .histories import Exclude, HistoryMaker
from .holdout import tuning_stage
from .reporting import say_training
from .settings import Settings
from .summary import LogSummary, summarise
from .timeline import parse_moment
from .training import Model, train

_ITEMS_A_TASK = 20_000


class Trained(NamedTuple):
    histories: Kept
    catalogue: Catalogue
    model: Model


class Recommend(Job):
    """Each user's best items, each item's neighbours, and the most popular."""

    user: str | None = None
    item: str | None = None
    time: str | None = None
    event: str | None = None
    weight: str | None = None
    event_weights: dict[str, float] | None = None

    since: str | None = None
    as_of: str | None = None
    block_items: list[str] | None = None
    catalogue_item: str | None = None
    catalogue_columns: list[str] | None = None
    catalogue_header: list[str] | None = None
    catalogue_encoding: str | None = None
    catalogue_separator: str | None = None
    catalogue_quotes: Literal["csv", "none"] | None = None

    top: int = 10
    exclude: Exclude = "seen"
    tune: bool = True
    neighbours: int | None = None
    pinned: dict[str, float | None] | None = None  # fields of `Settings`

    cache = True

    def run(self, flow: Flow) -> Dataset:
        events, flow.items = self.reader().read(flow), 0
        flow.parts = [part.decode() for part in (USER, ITEM, POPULAR)]
        if not events.rows:
            return flow.from_frame(pl.DataFrame(schema={"key": pl.String, "value": pl.Null}))
        summary = self.summary_of(flow, events)
        flow.without_effect += self._idle_settings(events, summary)
        histories, catalogue, model = self.train(flow, events, self.maker(summary))
        top, flow.items = self.top, int(model.popularity().eligible.sum())

        # Numba is imported within the tasks: the driver has no use for it.
        def for_users(frames: Frames, _: object) -> Frames:
            from .lists import user_lists

            return user_lists(frames, model, catalogue, top)

        def for_items(frames: Frames, _: object) -> Frames:
            from .lists import item_lists

            return item_lists(frames, model, summary, catalogue, top)

        numbers = pl.DataFrame({"item": np.arange(summary.item_count, dtype=np.uint32)})
        items = flow.from_frame(numbers, rows_a_task=_ITEMS_A_TASK).transform(for_items)
        lists = histories.transform(for_users).concat(items).named("score")
        return lists.holding(summary.resident + catalogue.table.resident, "the catalogue")

    def reader(self) -> EventReader:
        columns = self.user, self.item, self.time, self.event, self.weight
        return EventReader(*columns, self.event_weights or {})

    def summary_of(self, flow: Flow, events: Partitioned) -> LogSummary:
        as_of = parse_moment(self.as_of, "--as-of") if self.as_of else None
        summary = summarise(flow, events, self.since, as_of)
        if summary.window.newest is not None:
            flow.newest_event = clock.stamp(summary.window.newest)
        flow.timeline = summary.timeline
        return summary

    def _idle_settings(self, events: Partitioned, summary: LogSummary) -> list[str]:
        names = set[str]().union(*events.results())
        weights = [name for name in self.event_weights or () if plain(name) not in names]
        blocked = pl.Series(self.maker(summary).blocked, dtype=pl.String)
        absent = blocked.filter(~blocked.is_in(summary.items.frame()["item"].implode()))
        timed = [f"--pin {name}" for name in self.pinned or () if name.endswith("half_life")]
        timed += ["--as-of"] * bool(self.as_of)
        return [
            *(f"--event-weight {name}" for name in weights),
            *(f"--block-items {item}" for item in absent[:10]),
            *(timed if summary.window.newest is None else ()),
        ]

    def maker(self, summary: LogSummary) -> HistoryMaker:
        blocked = as_id(pl.Series(self.block_items or [], dtype=pl.String))
        return HistoryMaker(summary, self.exclude, blocked.to_list())

    def train(self, flow: Flow, events: Partitioned, maker: HistoryMaker) -> Trained:
        summary = maker.summary
        catalogue = self._catalogue(flow, summary)
        pinned = self._pinned()
        settings = replace(Settings.usual(summary.window.span), **pinned)
        stage = maker.apply(events).named("histories")
        if self.tune:  # the histories don't depend on its choice, so they use the other cores
            stage = (
                tuning_stage(flow.workers, events, maker, catalogue, pinned)
                .named("tune")
                .concat(stage)
            )
        histories = stage.keep()
        for tuned in histories.results():
            settings, flow.report["tuning"] = tuned
        flow.report["model"] = asdict(settings)
        say_training(flow, self.exclude)
        return Trained(histories, catalogue, train(flow, histories, maker, catalogue, settings))

    def _catalogue(self, flow: Flow, summary: LogSummary) -> Catalogue:
        for name, value in self.parameters().items():
            if name.startswith("catalogue_") and value and not flow.has(CATALOGUE):
                raise JobError(f"--{name.replace('_', '-')} needs --catalogue")
        logs, header = flow.reading, self.catalogue_header
        own = InputOptions(
            # A file without a header is taken to be written like the logs.
            separator=self.catalogue_separator or (logs.separator if header else None),
            quotes=self.catalogue_quotes,
            columns=tuple(header) if header else None,
            encoding=self.catalogue_encoding,
            placeholders=logs.placeholders,
            max_malformed=logs.max_malformed,
        )
        return Catalogue.read(flow, summary, self.catalogue_item, self.catalogue_columns or [], own)

    def _pinned(self) -> dict[str, Any]:
        pinned: dict[str, Any] = dict(self.pinned or {})
        known = [field.name for field in fields(Settings)]
        for name, value in pinned.items():
            if name not in known:
                raise JobError(
                    f"there is no setting {name!r} to pin; there are: {', '.join(known)}"
                )
            highest = 3 if name.endswith(("power", "sharpness")) else 1e12
            if not (name.endswith("half_life") if value is None else 0 <= value <= highest):
                raise JobError(f"{name} can't be {value}: it lies between 0 and {highest:g}")
        if self.neighbours and pinned.get("neighbours", self.neighbours) != self.neighbours:
            raise JobError("--neighbours and --pin neighbours disagree: give one of them")
        if neighbours := self.neighbours or pinned.get("neighbours"):
            pinned["neighbours"] = int(neighbours)
        return pinned
