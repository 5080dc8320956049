"""Log rows to events. The ledger keeps this step, so nothing in it may move by the night."""

from dataclasses import dataclass
from functools import partial

import polars as pl

from ....store.contents import plain
from ....store.limits import MAX_KEY_BYTES
from ....store.lists import USER
from ... import Column, Flow, Frames, Partitioned, TaskContext
from .. import usual_names

VIEW, CART, PURCHASE = 1.0, 3.0, 5.0
UNKNOWN_EVENT = "unknown event, counted as a view: "
_NAMES = {
    VIEW: "view views viewed click clicks clicked pv pageview productview productviewed viewitem "
    "itemview detail detailview productclicked selectitem visit open play watch listen read rate "
    "rating checkin",
    CART: "cart carts addtocart addcart addedtocart cartadd addtobasket basket productadded "
    "wishlist addtowishlist fav favorite favourite like star save share checkout begincheckout",
    PURCHASE: "purchase purchases purchased buy bought order orders ordered transaction sale "
    "ordercompleted transactionitem productpurchased paid booked",
    0.0: "remove removed removal removefromcart removedfromcart cartremove removecart "
    "removefrombasket productremoved removefromwishlist refund refunds refunded orderrefunded "
    "return returns returned cancel canceled cancelled cancellation ordercancelled dislike "
    "unlike hide",
}
_WEIGHTS = {name: weight for weight, names in _NAMES.items() for name in names.split()}
_UNKNOWN_REPORTED = 10
_LONGEST_ID = MAX_KEY_BYTES - len(USER)


@dataclass(frozen=True)
class EventReader:
    """Gives `user`, `item`, `time`, `strength` (0 for no sign of liking), `bought`, `amount`."""

    user: str | None
    item: str | None
    time: str | None
    event: str | None
    weight: str | None
    event_weights: dict[str, float]

    def read(self, flow: Flow, name: str = "") -> Partitioned:
        an_id = partial(Column, kind="id", longest=_LONGEST_ID, skip_empty=True, placeholders=True)
        optional = partial(Column, required=False)
        names = usual_names
        known = frozenset({*_WEIGHTS, *map(plain, self.event_weights)})
        columns = [
            an_id("user", name=self.user, usual=names.USER, weak=names.WEAK_USER, is_subject=True),
            an_id("item", name=self.item, usual=names.ITEM, weak=names.WEAK_ITEM),
            optional(
                "time",
                "time",
                self.time,
                names.TIME,
                weak=names.WEAK_TIME,
                if_absent="all events count as equally old",
            ),
            optional(
                "event",
                "text",
                self.event,
                names.EVENT,
                weak=names.WEAK_EVENT,
                known=known,
                if_absent="every row counts as a purchase",
            ),
            optional("weight", "number", self.weight, names.QUANTITY),
        ]
        wanted = [column for column in columns if column.required or column.name != "none"]
        rows = flow.read(name, wanted)
        events = partial(self._events, flow.has(name, "event"))
        return rows.transform(events).partition("user")

    def _events(self, has_events: bool, frames: Frames, context: TaskContext) -> Frames:
        context.set_result(names := set[str]())  # of the events
        for rows in frames:
            strength, bought = (
                self._by_event(rows, context, names)
                if has_events
                else (pl.lit(PURCHASE), pl.lit(True))
            )
            amount = pl.col("weight") if "weight" in rows.columns else pl.lit(None)
            events = rows.select(
                "user",
                "item",
                time=pl.col("time") if "time" in rows.columns else pl.lit(None, pl.Int64),
                strength=pl.when(amount <= 0).then(0).otherwise(strength).cast(pl.Float32),
                bought=bought & (amount > 0).fill_null(True),
                **{"amount": amount.cast(pl.Float32)} if self.weight not in (None, "none") else {},
            )
            if unliked := int((events["strength"] == 0).sum()):
                context.count("rows that are no sign of liking", unliked)
            yield events

    def _by_event(
        self, rows: pl.DataFrame, context: TaskContext, names: set[str]
    ) -> tuple[pl.Expr, pl.Expr]:
        weights = _WEIGHTS | {plain(name): weight for name, weight in self.event_weights.items()}
        counts = dict(
            rows["event"].drop_nulls().value_counts().sort("count", "event", descending=True).rows()
        )
        for name in [name for name in counts if plain(name) not in weights][:_UNKNOWN_REPORTED]:
            context.count(UNKNOWN_EVENT + name[:60], counts[name])
        names.update(map(plain, counts))
        strengths = {name: float(weights.get(plain(name), VIEW)) for name in counts}
        purchases = [
            name for name in counts if (weights | _WEIGHTS).get(plain(name), 0) >= PURCHASE
        ]
        event = pl.col("event")
        return event.replace_strict(strengths, default=VIEW, return_dtype=pl.Float64), event.is_in(
            purchases
        ).fill_null(False)
