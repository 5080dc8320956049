"""Log rows to events. The ledger keeps this step, so nothing in it may move by the night."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from ....store.model.keys import LONGEST_ID
from ....store.version.contents import plain
from ... import Column, Flow, Frames, Kept, Partitioned, TaskContext
from .. import usual_names
from ..codebook import Codebook
from .catalogue_rows import CATALOGUE, CatalogueRows
from .visitors import NOBODY, with_users, without_forgotten

VIEW, CART, PURCHASE = 1.0, 3.0, 5.0
UNLIKED = "rows that are no sign of liking"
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
_OPTIONAL = ("time", "event", "weight", "rating", "order", "visitor")


class Events(NamedTuple):
    by_user: Partitioned
    links: Kept | None  # from each `visitor` to their `user`, if they have one
    names: set[str]  # of the events
    roles: set[str]  # for which a column was found
    listing: CatalogueRows | None = None  # the catalogue's rows


class _Seen(NamedTuple):
    """The kinds of event in one task's rows."""

    names: set[str]
    unknown: Counter[str]


@dataclass(frozen=True)
class EventReader:
    """Gives `user`, `item`, `time`, `strength` (0 for no sign of liking) and `bought`.

    Where the logs have them, it also gives `amount`, `rating`, `order` and `visitor`.
    """

    user: str | None
    item: str | None
    time: str | None
    event: str | None
    weight: str | None
    rating: str | None
    order: str | None
    visitor: str | None
    event_weights: dict[str, float]

    def read(self, flow: Flow, name: str = "") -> Events:
        columns = self._columns(has_catalogue=flow.has(CATALOGUE))
        rows = flow.read(name, [c for c in columns if c.required or c.name != "none"])
        roles = {role for role in _OPTIONAL if flow.has(name, role)}
        if self.visitor and flow.forgotten:
            rows = rows.transform(partial(without_forgotten, flow.forgotten))
        events = rows.transform(partial(self._events, frozenset(roles)))
        links = None
        if self.visitor:
            first = events.keep()
            events, links = with_users(first, flow.forgotten)
        by_user = events.partition("user")
        seen = (first if self.visitor else by_user).results()
        if unknown := sum((each.unknown for each in seen), Counter[str]()):
            flow.report["unknown events"] = dict(unknown.most_common(_UNKNOWN_REPORTED))
        return Events(by_user, links, set[str]().union(*(each.names for each in seen)), roles)

    def _columns(self, has_catalogue: bool) -> list[Column]:
        an_id = partial(Column, kind="id", longest=LONGEST_ID, placeholders=True)
        optional, names = partial(Column, required=False), usual_names
        known = frozenset({*_WEIGHTS, *map(plain, self.event_weights)})
        is_rating = plain(self.weight or "") in map(plain, names.RATING)
        weight, rating = (None, self.weight) if is_rating else (self.weight, self.rating)
        return [
            an_id(
                "user",
                name=self.user,
                usual=names.USER,
                weak=names.WEAK_USER,
                is_subject=True,
                keeps_forgotten=bool(self.visitor),
            ),
            an_id(
                "item",
                name=self.item,
                usual=names.ITEM,
                weak=names.WEAK_ITEM,
                skip_empty=True,
                is_sampled=has_catalogue,
            ),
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
                if_absent="all rows count alike",
            ),
            optional("weight", "number", weight, names.QUANTITY),
            # Under a usual name it may be a film's age rating, which must fail no build.
            optional("rating", "number" if rating else "text", rating, names.RATING),
            optional("order", "text", self.order, names.ORDER, placeholders=True),
            *([an_id("visitor", name=self.visitor)] if self.visitor else []),
        ]

    def _events(self, roles: frozenset[str], frames: Frames, context: TaskContext) -> Frames:
        seen = _Seen(set(), Counter())
        context.set_result(seen)
        for rows in frames:
            if "event" in roles:
                strength, bought = self._by_event(rows, seen)
            else:  # a rating is no purchase, unless it stands beside a quantity or an order
                strength, bought = (
                    pl.lit(PURCHASE),
                    pl.lit(roles - {"time", "visitor"} != {"rating"}),
                )
            amount = pl.col("weight") if "weight" in roles else pl.lit(None, pl.Float64)
            amount = pl.when(bought | (amount != 0)).then(amount)  # a view has no quantity
            more: dict[str, pl.Expr] = {
                role: pl.col(role) for role in ("order", "visitor") if role in roles
            }
            if self.weight and "weight" in roles:
                more["amount"] = amount.cast(pl.Float32)
            if "rating" in roles:
                rating = pl.col("rating").cast(pl.String).str.replace(",", ".")
                more["rating"] = rating.cast(pl.Float32, strict=False).fill_nan(None)
            user = pl.col("user")
            if "order" in roles:
                is_anyone = pl.col("visitor").is_null() if self.visitor else pl.lit(True)
                user = user.fill_null(pl.when(is_anyone).then(NOBODY + pl.col("order")))
            events = rows.select(
                user,
                "item",
                time=pl.col("time") if "time" in rows.columns else pl.lit(None, pl.Int64),
                strength=pl.when(amount <= 0).then(0).otherwise(strength).cast(pl.Float32),
                bought=bought & (amount > 0).fill_null(True),
                **more,
            )
            if events["user"].has_nulls():
                events = events.filter(
                    pl.coalesce("user", *more.keys() & {"visitor"}).is_not_null()
                )
                context.skip("no user", len(rows) - len(events))
            if unliked := int((events["strength"] == 0).sum()):
                context.count(UNLIKED, unliked)
            yield events

    def _by_event(self, rows: pl.DataFrame, seen: _Seen) -> tuple[pl.Expr, pl.Expr]:
        weights = _WEIGHTS | {plain(name): weight for name, weight in self.event_weights.items()}
        book = Codebook()
        codes = book.codes(rows["event"].fill_null(""))
        names = book.texts().to_list()
        counts = dict(zip(names, np.bincount(codes).tolist(), strict=True))
        counts.pop("", None)
        seen.names.update(map(plain, counts))
        unknown = [(count, name) for name, count in counts.items() if plain(name) not in weights]
        for count, name in sorted(unknown, reverse=True)[:_UNKNOWN_REPORTED]:
            seen.unknown[name[:60]] += count

        usual = weights | _WEIGHTS
        strengths = np.array([weights.get(plain(name), VIEW) for name in names], np.float64)
        purchases = np.array([usual.get(plain(name), 0) >= PURCHASE for name in names], bool)
        return pl.lit(pl.Series(strengths.take(codes))), pl.lit(pl.Series(purchases.take(codes)))
