from dataclasses import asdict, fields, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from ....store import clock
from ....store.contents import plain
from ...batches import Frames
from ...errors import JobError
from ...flow.dataset import Dataset, Kept, Partitioned
from ...flow.flow import Flow
from ...job import Job
from ...options import InputOptions
from ...values import as_id
from .catalogue import CATALOGUE, Catalogue
from .census import Census, take_census
from .events import EVENT_NAMES, EventReader
from .histories import Exclude, HistoryMaker
from .holdout import TUNED, tuning_stage
from .settings import Settings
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
    _parts = ("user/", "item/", "popular")

    def run(self, flow: Flow) -> Dataset:
        events, flow.items = self._reader().read(flow), 0
        if not events.rows:
            return flow.from_frame(pl.DataFrame(schema={"key": pl.String, "value": pl.Null}))
        census = self._census(events)
        flow.without_effect += self._idle_settings(events, census)
        histories, catalogue, model = self._train(events, self._maker(census))
        top, flow.items = self.top, int(model.popularity().eligible.sum())

        # Numba is imported within the tasks: the driver has no use for it.
        def for_users(frames: Frames, _: object) -> Frames:
            from .lists import user_lists

            return user_lists(frames, model, catalogue, top)

        def for_items(frames: Frames, _: object) -> Frames:
            from .lists import item_lists

            return item_lists(frames, model, census, catalogue, top)

        numbers = pl.DataFrame({"item": np.arange(census.item_count, dtype=np.uint32)})
        items = flow.from_frame(numbers, rows_a_task=_ITEMS_A_TASK).transform(for_items)
        lists = histories.transform(for_users).concat(items).named("score")
        return lists.holding(census.resident + catalogue.table.resident, "the catalogue")

    def _reader(self) -> EventReader:
        columns = self.user, self.item, self.time, self.event, self.weight
        return EventReader(*columns, self.event_weights or {})

    def _census(self, events: Partitioned) -> Census:
        as_of = parse_moment(self.as_of, "--as-of") if self.as_of else None
        census = take_census(events, self.since, as_of)
        if census.window.newest is not None:
            events.plan.flow.newest_event = clock.stamp(census.window.newest)
        events.plan.flow.timeline = census.timeline
        return census

    def _idle_settings(self, events: Partitioned, census: Census) -> list[str]:
        names = {name for notes in events.notes() for name in notes.get(EVENT_NAMES, ())}
        weights = [name for name in self.event_weights or () if plain(name) not in names]
        blocked = pl.Series(self._maker(census).blocked, dtype=pl.String)
        absent = blocked.filter(~blocked.is_in(census.items.frame()["item"].implode()))
        timed = [f"--pin {name}" for name in self.pinned or () if name.endswith("half_life")]
        timed += ["--as-of"] * bool(self.as_of)
        return [
            *(f"--event-weight {name}" for name in weights),
            *(f"--block-items {item}" for item in absent[:10]),
            *(timed if census.window.newest is None else ()),
        ]

    def _maker(self, census: Census) -> HistoryMaker:
        blocked = as_id(pl.Series(self.block_items or [], dtype=pl.String))
        return HistoryMaker(census, self.exclude, blocked.to_list())

    def _train(self, events: Partitioned, maker: HistoryMaker) -> Trained:
        flow, census = events.plan.flow, maker.census
        catalogue = self._catalogue(flow, census)
        pinned = self._pinned()
        settings = replace(Settings.usual(census.window.span), **pinned)
        stage = maker.apply(events).named("histories")
        if self.tune:  # the histories don't depend on its choice, so they use the other cores
            stage = tuning_stage(events, maker, catalogue, pinned).named("tune").concat(stage)
        histories = stage.keep()
        if TUNED in (notes := histories.notes()[0]):
            settings, flow.report["tuning"] = notes[TUNED]
        flow.report["model"] = asdict(settings)
        return Trained(histories, catalogue, train(histories, maker, catalogue, settings))

    def _catalogue(self, flow: Flow, census: Census) -> Catalogue:
        logs, header = flow.inputs.options, self.catalogue_header
        if CATALOGUE in flow.inputs:
            own = InputOptions(
                # A file without a header is taken to be written like the logs.
                separator=self.catalogue_separator or (logs.separator if header else None),
                quotes=self.catalogue_quotes,
                columns=tuple(header) if header else None,
                encoding=self.catalogue_encoding,
                placeholders=logs.placeholders,
                max_malformed=logs.max_malformed,
            )
            flow.inputs.read_with(CATALOGUE, own)
        else:
            for name, value in self.parameters().items():
                if name.startswith("catalogue_") and value:
                    raise JobError(f"--{name.replace('_', '-')} needs --catalogue")
        return Catalogue.read(flow, census, self.catalogue_item, self.catalogue_columns or [])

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
