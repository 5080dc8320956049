"""Events to histories: one row for each item of each user."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ... import Dataset, Frames, TaskContext, buckets_of
from ..codebook import Codebook
from ..grouping import grouped, places_of
from .arithmetic import halved, power
from .events import UNLIKED
from .summary import LogSummary
from .visitors import NOBODY

type Exclude = Literal["seen", "bought", "none"]
MAX_ITEMS = 1_000  # of one history that count; a user with more is capped
MAX_EVENTS = 10 * MAX_ITEMS
_USUAL_ORDER = 10  # items. A longer one without a customer is often many, booked as one
CRAWLERS = "users with over 1,000 items, capped"

# How the rows of one user and item merge. Each is exact, so the rows' order does not matter.
_MERGE: dict[str, np.ufunc] = {
    "strength": np.maximum,
    "age": np.minimum,
    "events": np.add,
    "buys": np.add,
    "recent_buys": np.add,
    "tested": np.maximum,
}


class Histories(NamedTuple):
    """Whole users' rows as arrays. User n has the rows from `offsets[n]` to `offsets[n + 1]`."""

    offsets: NDArray[np.int64]
    item: NDArray[np.uint32]
    weight: NDArray[np.float32]  # 0 if the row says nothing of the user's taste
    age: NDArray[np.float32]  # in seconds
    barred: NDArray[np.bool]  # must not be recommended
    wanted: NDArray[np.bool]  # held out: a good list would have it
    bought: NDArray[np.float32]  # how often of late, beside the user's most bought item
    rebought: NDArray[np.bool]  # held out, and bought before

    @classmethod
    def in_blocks(cls, frames: Iterable[pl.DataFrame]) -> Iterator[tuple[pl.Series, Histories]]:
        """The users' IDs and histories in each block that `as_block` made."""
        for frame in frames:
            for row in range(len(frame)):
                arrays = (frame[name][row].to_numpy() for name in cls._fields)
                yield frame["user"][row], cls(*arrays)

    @classmethod
    def joined(cls, parts: list[Histories]) -> Histories:
        lengths = np.concatenate([np.diff(part.offsets) for part in parts])
        columns: Any = map(np.concatenate, list(zip(*parts, strict=True))[1:])
        return cls(np.append(0, np.cumsum(lengths)), *columns)

    @classmethod
    def of_baskets(cls, lengths: NDArray[Any], items: NDArray[Any], weights: Any) -> Histories:
        """Items that are given with a request, and so are not recommended."""
        zeros, offsets = np.zeros(len(items), np.float32), np.append(0, np.cumsum(lengths))
        given, no = (zeros + weights).astype(np.float32), zeros > 0
        return cls(
            offsets.astype(np.int64), items.astype(np.uint32), given, zeros, ~no, no, zeros, no
        )

    def as_block(self, users: pl.Series) -> pl.DataFrame:
        """One row of lists, which is the cheapest way for a frame to carry arrays."""
        columns = (pl.Series(name, array) for name, array in self._asdict().items())
        return pl.DataFrame([column.implode() for column in (users.alias("user"), *columns)])

    def between(self, first: int, last: int) -> Histories:
        offsets = self.offsets[first : last + 1]
        columns: list[Any] = [column[offsets[0] : offsets[-1]] for column in self[1:]]
        return Histories(offsets - offsets[0], *columns)

    @property
    def users(self) -> int:
        return len(self.offsets) - 1

    def each_row(self, per_user: NDArray[Any]) -> NDArray[Any]:
        return np.repeat(per_user, np.diff(self.offsets))

    def each_user(self, flags: NDArray[np.bool]) -> NDArray[np.int64]:
        """How many of each user's rows are flagged."""
        passed: NDArray[np.int64] = np.append(0, np.cumsum(flags))
        return np.diff(passed.take(self.offsets))

    def of_users(self, chosen: NDArray[np.bool]) -> Histories:
        offsets = np.append(0, np.cumsum(np.diff(self.offsets)[chosen]))
        rows = self.each_row(chosen)
        columns: list[Any] = [column[rows] for column in self[1:]]
        return Histories(offsets, *columns)


@dataclass(frozen=True)
class HistoryMaker:
    summary: LogSummary
    exclude: Exclude
    blocked: list[str]
    min_rating: float | None = None
    held_out: pl.Expr | None = None  # marks the events to test on, not to learn from
    now: int | None = None  # when ages count from, if not from the newest event
    counted: bool = True  # false for a validation, whose rows the report must not count again

    def apply(self, events: Dataset) -> Dataset:
        """Frames of blocks of histories."""
        return events.holding(self.summary.resident, "the list of items").transform(self._histories)

    def _histories(self, frames: Frames, context: TaskContext) -> Frames:
        items = Codebook(self.summary.items.frame()["item"])
        rows = (self._rows(events, items, context) for events in frames)
        for group in context.in_groups(rows, ["user"], _combined):
            if len(group):
                yield self._weighted(_Pairs.of(group), context)

    def _rows(self, events: pl.DataFrame, items: Codebook, context: TaskContext) -> pl.DataFrame:
        window, time = self.summary.window, pl.col("time")
        unwanted = {
            "before --since": None if window.since is None else time < window.since,
            "after --as-of": None if window.until is None else time > window.until,
            "blocked item": pl.col("item").is_in(self.blocked) if self.blocked else None,
        }
        for reason, condition in unwanted.items():
            if condition is not None:
                kept = events.remove(condition)
                context.skip(reason, (len(events) - len(kept)) * self.counted)
                events = kept
        strength, now = pl.col("strength"), self.now or window.newest or 0
        if "amount" in events.columns:
            # From 0 to 2, and 1 for a typical amount: a huge order counts as two usual ones.
            typical = self.summary.typical_amount
            strength *= (2 - 2 * typical / (pl.col("amount").abs() + typical)).fill_null(1)
        if "rating" in events.columns:
            rating, best = pl.col("rating"), self.summary.best_rating
            is_low = rating <= 0.4 * best if self.min_rating is None else rating < self.min_rating
            strength *= (
                pl.when(is_low).then(0).otherwise((rating / best).clip(0.05, 1)).fill_null(1)
            )
            context.count(UNLIKED, events.select(is_low.sum()).item() * self.counted)
        held = pl.lit(False) if self.held_out is None else self.held_out.fill_null(False)
        age = (now - time).clip(0).fill_null(window.span)  # an event with no time counts as old
        rows = events.select(
            "user",
            item=items.codes(events["item"]),
            strength=pl.when(~held).then(strength).otherwise(0).cast(pl.Float32),
            age=pl.when(~held & (strength > 0)).then(age).otherwise(1e12).cast(pl.Float32),
            events=(~held & pl.col("user").is_not_null()).cast(pl.UInt32),
            buys=(~held & pl.col("bought")).cast(pl.UInt32),
            tested=(held & (strength > 0)).cast(pl.UInt8),
        )
        # In whole numbers, whose sum does not depend on their order.
        fading = (256 * halved(rows["age"].to_numpy(), window.span / 2)).astype(np.uint32)
        return rows.with_columns(recent_buys=pl.col("buys") * (pl.Series(fading) + 1))

    def _weighted(self, pairs: _Pairs, context: TaskContext) -> pl.DataFrame:
        strength, age, events, buys, recent_buys, tested = pairs.columns.values()
        offsets = np.searchsorted(pairs.user, np.arange(len(pairs.users) + 1))
        starts = offsets[:-1]
        weight = strength * power(np.clip(events, 1, 256).astype(np.float32), 1 / 8)
        liked = np.add.reduceat(weight > 0, starts, dtype=np.int64)
        excess = np.maximum(
            liked / MAX_ITEMS, np.add.reduceat(events, starts, dtype=np.int64) / MAX_EVENTS
        )
        for user in np.flatnonzero(excess > 1):
            rows = slice(offsets[user], offsets[user + 1])
            weight[rows][np.argsort(age[rows], kind="stable")[MAX_ITEMS:]] = 0
            weight[rows] /= np.float32(excess[user] * excess[user])
        is_someone = ~pairs.users.str.starts_with(NOBODY).to_numpy()
        shares = np.where(is_someone, 1, np.minimum(1, _USUAL_ORDER / liked.clip(1)))
        weight *= shares.take(pairs.user)
        counts = {
            "users": np.count_nonzero(liked[is_someone]),
            CRAWLERS: np.count_nonzero(excess > 1),
            "purchases": buys.sum(),
            "repeat purchases": buys.sum() - np.count_nonzero(buys),
        }
        if self.counted:
            for name, count in counts.items():
                context.count(name, int(count))
        barred = {"seen": events, "bought": buys, "none": np.zeros_like(buys)}[self.exclude] > 0
        tested = (tested > 0) & is_someone.take(pairs.user)
        bought = (recent_buys * (weight > 0)).astype(np.float32)
        bought /= np.maximum.reduceat(bought, starts).clip(1).take(pairs.user)
        columns = weight, age, barred, tested & ~barred, bought, tested & (buys > 0)
        histories = Histories(offsets, pairs.item, *columns)
        # A user who liked nothing still has items that no list may show.
        if (is_kept := (liked > 0) | (is_someone & (self.held_out is None))).all():
            return histories.as_block(pairs.users)
        return histories.of_users(is_kept).as_block(pairs.users.filter(is_kept))


class _Pairs(NamedTuple):
    """One row a user and item. The order holds however the users are spread over tasks."""

    users: pl.Series
    user: NDArray[np.int64]
    item: NDArray[np.uint32]
    columns: dict[str, NDArray[Any]]

    @classmethod
    def of(cls, rows: pl.DataFrame) -> _Pairs:
        book = Codebook()
        codes = book.codes(rows["user"])
        met = book.texts().to_frame("user")
        users = met.with_row_index().sort(buckets_of(met, ["user"]), "user")
        places = places_of(users["index"].to_numpy())
        items = rows["item"].to_numpy()
        bits = int(items.max(initial=0)).bit_length()
        pairs, order, starts = grouped(places.take(codes) << bits | items)
        # Most pairs have one row. Those are simply taken, and the others merged into them.
        firsts, is_later = order.take(starts), np.ones(len(order), bool)
        is_later[starts] = False
        later = np.flatnonzero(is_later)
        later_rows, later_pairs = order[later], later - np.arange(1, len(later) + 1)
        columns = {}
        for name, merge in _MERGE.items():
            column = rows[name].to_numpy()
            columns[name] = column.take(firsts)
            merge.at(columns[name], later_pairs, column[later_rows])
        return cls(users["user"], pairs >> bits, items.take(firsts), columns)


def _combined(rows: pl.DataFrame) -> pl.DataFrame:
    pairs = _Pairs.of(rows)
    return pl.DataFrame(
        {"user": pairs.users.gather(pairs.user), "item": pairs.item, **pairs.columns}
    )
