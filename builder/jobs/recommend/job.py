from dataclasses import asdict, fields, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from ....store import clock
from ....store.limits import check_name
from ....store.model.keys import ITEM, POPULAR, USER
from ....store.version.contents import Serving, plain
from ....store.version.manifest import figures_in
from ... import Dataset, Flow, InputOptions, Job, JobError, Kept, as_id
from .catalogue import Catalogue, catalogue_of
from .catalogue_rows import CATALOGUE, CatalogueColumns, CatalogueRows, read_rows
from .events import EventReader, Events
from .facets import catalogue_records
from .gates import shop_objections
from .histories import Exclude, HistoryMaker
from .holdout import tuning_stage
from .lists import Lister
from .nights import Start
from .reporting import say_training, say_variety
from .settings import Settings
from .summary import LogSummary, summarise
from .timeline import parse_moment
from .training import Neighbours, train
from .tuning import Brief
from .visitors import link_records

_ITEMS_A_TASK = 20_000
_BY_ORDER = Settings(neighbours=100, trend_power=0, target_power=0.25, source_power=1)


class Trained(NamedTuple):
    histories: Kept
    catalogue: Catalogue
    listed: pl.DataFrame  # the catalogue's items
    neighbours: Neighbours
    together: Neighbours | None


class Recommend(Job):
    """Each user's best items, each item's neighbours, and the most popular."""

    user: str | None = None
    item: str | None = None
    time: str | None = None
    event: str | None = None
    weight: str | None = None
    rating: str | None = None
    order: str | None = None
    visitor: str | None = None
    min_rating: float | None = None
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
    catalogue_escapes: Literal["backslash", "quoted", "none"] | None = None
    catalogue_decimal_mark: Literal[".", ","] | None = None
    facets: list[str] | None = None
    group: str | None = None
    boost: str | None = None

    hide_from: str | None = None
    variety: float = 0.0
    top: int = 10
    exclude: Exclude = "seen"
    tune: bool = True
    neighbours: int | None = None
    pinned: dict[str, float | None] | None = None  # fields of `Settings`

    cache = True

    def run(self, flow: Flow) -> Dataset:
        events = self.read(flow)
        flow.items = 0
        flow.gates = shop_objections
        flow.parts = [part.decode() for part in (USER, ITEM, POPULAR)]
        if not events.by_user.rows:
            return flow.from_frame(pl.DataFrame(schema={"key": pl.String, "value": pl.Null}))
        summary = self.summary_of(flow, events)
        flow.without_effect += self._idle_settings(events, summary)
        trained = self.train(flow, events, self.maker(summary))
        catalogue, popularity = trained.catalogue, trained.neighbours.popularity()
        if not popularity.overall.any():
            return flow.from_frame(pl.DataFrame(schema={"key": pl.String, "value": pl.Null}))
        flow.items = int((popularity.boost > 0).sum())
        flow.serving = self._serving(summary, trained)
        flow.needs = [self.hide_from] if self.hide_from else []

        def when_stored(briefs: list[Any]) -> None:
            say_variety(flow, summary.items.frame()["item"], briefs)
            flow.figures = figures_in(flow.report)

        flow.when_stored = when_stored
        lister = Lister(summary, catalogue, trained.neighbours, trained.together, self.top)
        numbers = pl.DataFrame({"item": np.arange(summary.item_count, dtype=np.uint32)})
        items = flow.from_frame(numbers, rows_a_task=_ITEMS_A_TASK).transform(lister.for_items)
        rows = trained.histories.transform(lister.for_users).concat(items)
        if self.facets or self.group:
            rows = rows.concat(flow.from_frame(catalogue_records(trained.listed, popularity)))
        if events.links and events.links.rows:
            rows = rows.concat(link_records(events.links))
        return _holding_all(rows.named("score"), summary, catalogue)

    def read(self, flow: Flow) -> Events:
        self._pinned()  # so that a wrong one is told at once
        return self.reader().read(flow)._replace(listing=self._listing(flow))

    def reader(self) -> EventReader:
        columns = self.user, self.item, self.time, self.event, self.weight, self.rating, self.order
        return EventReader(*columns, self.visitor, self.event_weights or {})

    def summary_of(self, flow: Flow, events: Events) -> LogSummary:
        as_of = parse_moment(self.as_of, "--as-of") if self.as_of else None
        summary = summarise(flow, events, self.since, as_of)
        if summary.window.newest is not None:
            flow.newest_event = clock.stamp(summary.window.newest)
        flow.timeline = summary.timeline
        return summary

    def maker(self, summary: LogSummary) -> HistoryMaker:
        blocked = as_id(pl.Series(self.block_items or [], dtype=pl.String))
        return HistoryMaker(summary, self.exclude, blocked.to_list(), self.min_rating)

    def train(self, flow: Flow, events: Events, maker: HistoryMaker) -> Trained:
        catalogue, listed = catalogue_of(flow, maker.summary, events.listing)
        # The last stage needs the most memory. If that is lacking, say so now.
        _holding_all(flow.from_frame(pl.DataFrame()), maker.summary, catalogue)
        pinned, stage = self._pinned(), maker.apply(events.by_user).named("histories")
        rows, newest = events.by_user.rows, maker.summary.window.newest
        night = [rows, maker.summary.item_count, flow.newest_event]
        start = Start.after(flow.previous, night, self.parameters()) if self.tune else Start()
        usual = Settings.usual(maker.summary.window.span, self.exclude == "none")
        settings = replace(usual, **start.settings | pinned)
        if self.tune:  # the histories don't depend on its choice, so they use the other cores
            least_recall = start.search.least_recall(rows, newest) if start.search else None
            brief = Brief(settings, bool(start.settings), pinned, least_recall)
            tuning = tuning_stage(flow, events.by_user, maker, catalogue, brief)
            stage = tuning.concat(stage) if tuning else stage
        histories = stage.keep()
        for tuned in histories.results():
            settings, flow.report["tuning"] = tuned
        if self.tune:
            facts = start.facts(flow.report["tuning"], rows, newest)
            flow.report["tuning"] |= facts | {"night": night}
        settings = replace(settings.varied(self.variety), **pinned)
        flow.report["model"] = asdict(settings)
        say_training(flow, self.exclude, bool(events.roles & {"event", "weight", "order"}))
        neighbours = train(flow, histories, maker, catalogue, settings)
        together = _by_order(flow, events, maker, catalogue)
        return Trained(histories, catalogue, listed, neighbours, together)

    def _serving(self, summary: LogSummary, trained: Trained) -> Serving:
        settings = trained.neighbours.settings
        return Serving(
            summary.item_count,
            self.top,
            float(settings.blend),
            float(settings.repeat),
            self.facets or [],
            has_groups=bool(self.group),
            has_orders=bool(trained.together),
            has_visitors=bool(self.visitor),
            hide_from=self.hide_from and check_name(self.hide_from, "store to hide from"),
        )

    def _idle_settings(self, events: Events, summary: LogSummary) -> list[str]:
        weights = [name for name in self.event_weights or () if plain(name) not in events.names]
        blocked = pl.Series(self.maker(summary).blocked, dtype=pl.String)
        absent = blocked.filter(~blocked.is_in(summary.items.frame()["item"].implode()))
        idle = [f"--event-weight {name}" for name in weights]
        idle += [f"--block-items {item}" for item in absent[:10]]
        if summary.window.newest is None:
            idle += [f"--pin {name}" for name in self.pinned or () if name.endswith("half_life")]
            if self.as_of:
                idle.append("--as-of")
        if self.min_rating is not None and "rating" not in events.roles:
            idle.append("--min-rating")
        return idle

    def _listing(self, flow: Flow) -> CatalogueRows | None:
        for name, value in self.parameters().items():
            if (
                name.startswith(("catalogue_", "facets", "group", "boost"))
                and value
                and not flow.has(CATALOGUE)
            ):
                raise JobError(f"--{name.replace('_', '-')} needs --catalogue")
        if not flow.has(CATALOGUE):
            return None
        logs, header = flow.reading, self.catalogue_header
        own = InputOptions(
            # A file without a header is taken to be written like the logs.
            separator=self.catalogue_separator or (logs.separator if header else None),
            quotes=self.catalogue_quotes,
            escapes=self.catalogue_escapes,
            decimal_mark=self.catalogue_decimal_mark,
            likely_mark=logs.decimal_mark,
            columns=tuple(header) if header else None,
            encoding=self.catalogue_encoding,
            placeholders=logs.placeholders,
            max_malformed=logs.max_malformed,
        )
        if any(":" in facet for facet in self.facets or ()):
            raise JobError("a facet's name has no colon. Leave it out: punctuation doesn't matter")
        columns = self.catalogue_columns or [], self.facets or [], self.group, self.boost
        return read_rows(flow, CatalogueColumns(self.catalogue_item, *columns), own)

    def _pinned(self) -> dict[str, Any]:
        pinned: dict[str, Any] = dict(self.pinned or {})
        known = [field.name for field in fields(Settings)]
        for name, value in pinned.items():
            if name not in known:
                raise JobError(
                    f"there is no setting {name!r} to pin; there are: {', '.join(known)}"
                )
            highest = 3 if name.endswith(("power", "sharpness")) else 1e12
            highest = 256 if name == "tastes" else highest
            lowest, highest = (1, 10_000) if name == "neighbours" else (0, highest)
            if not (name.endswith("half_life") if value is None else lowest <= value <= highest):
                raise JobError(f"{name} can't be {value}: it lies between {lowest} and {highest:g}")
        if self.neighbours and pinned.get("neighbours", self.neighbours) != self.neighbours:
            raise JobError("--neighbours and --pin neighbours disagree: give one of them")
        if neighbours := self.neighbours or pinned.get("neighbours"):
            pinned["neighbours"] = int(neighbours)
        return pinned | ({"tastes": int(pinned["tastes"])} if "tastes" in pinned else {})


def _holding_all(rows: Dataset, summary: LogSummary, catalogue: Catalogue) -> Dataset:
    return rows.holding(summary.resident + catalogue.table.resident, "the list of items")


def _by_order(
    flow: Flow, events: Events, maker: HistoryMaker, catalogue: Catalogue
) -> Neighbours | None:
    """Neighbours as if each order were a user."""
    if "order" not in events.roles:
        return None
    is_line = pl.col("bought") & pl.col("order").is_not_null()
    lines = events.by_user.map(lambda rows: rows.filter(is_line).with_columns(user="order"))
    if not (orders := lines.named("orders").partition("user")).rows:
        return None
    maker = replace(maker, counted=False)
    return train(flow, maker.apply(orders).named("orders").keep(), maker, catalogue, _BY_ORDER)
