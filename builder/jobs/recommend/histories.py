"""Events to histories: one row for each item of each user."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ...flow.dataset import Dataset
from ...flow.shuffle import buckets_of
from ...flow.sorting import in_groups
from ...flow.spill import Frames
from ...flow.task import Context
from ...tally import Tally
from .arithmetic import power
from .census import Census

Exclude = Literal["seen", "bought", "none"]
MAX_ITEMS = 1_000  # of one history that count; a user with more is capped
MAX_EVENTS = 10 * MAX_ITEMS
CRAWLERS = "crawlers capped"

# How the rows of one user and item merge. Each is exact, so the rows' order does not matter.
_MERGE: dict[str, np.ufunc] = {
    "strength": np.maximum,
    "age": np.minimum,
    "events": np.add,
    "buys": np.add,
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

    @classmethod
    def of(cls, frame: pl.DataFrame) -> "Histories":
        offsets = np.append(frame["user"].is_not_null().arg_true().to_numpy(), len(frame))
        columns: list[Any] = [frame[name].to_numpy(writable=True) for name in cls._fields[1:]]
        return cls(offsets.astype(np.int64), *columns)

    @property
    def users(self) -> int:
        return len(self.offsets) - 1

    def each_row(self, per_user: NDArray[Any]) -> NDArray[Any]:
        return np.repeat(per_user, np.diff(self.offsets))

    def each_user(self, flags: NDArray[np.bool]) -> NDArray[np.int64]:
        """How many of each user's rows are flagged."""
        return np.diff(np.append(0, np.cumsum(flags))[self.offsets])

    def of_users(self, chosen: NDArray[np.bool]) -> "Histories":
        offsets = np.append(0, np.cumsum(np.diff(self.offsets)[chosen]))
        rows = self.each_row(chosen)
        columns: list[Any] = [column[rows] for column in self[1:]]
        return Histories(offsets, *columns)


@dataclass(frozen=True)
class HistoryMaker:
    census: Census
    exclude: Exclude
    blocked: list[str]
    held_out: pl.Expr | None = None  # marks the events to test on, not to learn from
    now: int | None = None  # when ages count from, if not from the newest event
    counted: bool = True  # false for a trial, whose rows the report must not count again

    def apply(self, events: Dataset) -> Dataset:
        """Frames of `Histories`' columns, with `user` set on each user's first row alone."""
        return events.holding(self.census.resident, "the list of items").transform(self._histories)

    def _histories(self, frames: Frames, context: Context) -> Frames:
        tally = context.tally if self.counted else Tally()
        numbers = self.census.items.frame().with_row_index("number")
        rows = (self._rows(events, numbers, tally) for events in frames)
        for group in in_groups(rows, ["user"], context.scratch, _merged):
            yield self._weighted(_merged(group), tally)

    def _rows(self, events: pl.DataFrame, numbers: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        window, time = self.census.window, pl.col("time")
        unwanted = {
            "before --since": None if window.since is None else time < window.since,
            "after --as-of": None if window.until is None else time > window.until,
            "blocked item": pl.col("item").is_in(self.blocked) if self.blocked else None,
        }
        for reason, condition in unwanted.items():
            if condition is not None:
                kept = events.remove(condition)
                tally.skip(reason, len(events) - len(kept))
                events = kept
        strength, now = pl.col("strength"), self.now or window.newest or 0
        if "amount" in events.columns:
            # From 0 to 2, and 1 for a typical amount: a huge order counts as two usual ones.
            typical = self.census.typical_amount
            strength *= (2 - 2 * typical / (pl.col("amount").abs() + typical)).fill_null(1)
        held = pl.lit(False) if self.held_out is None else self.held_out.fill_null(False)
        age = (now - time).clip(0).fill_null(window.span)  # an event with no time counts as old
        return events.join(numbers, "item", maintain_order="left").select(
            "user",
            item="number",
            strength=pl.when(~held).then(strength).otherwise(0).cast(pl.Float32),
            age=pl.when(~held & (strength > 0)).then(age).otherwise(1e12).cast(pl.Float32),
            events=(~held & pl.col("user").is_not_null()).cast(pl.UInt32),
            buys=(~held & pl.col("bought")).cast(pl.UInt32),
            tested=(held & (strength > 0)).cast(pl.UInt8),
        )

    def _weighted(self, pairs: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        strength, age, events, buys, tested = (pairs[name].to_numpy() for name in _MERGE)
        first = pairs["user"].ne_missing(pairs["user"].shift(1)).to_numpy()
        starts = np.flatnonzero(first)
        lengths = np.diff(starts, append=len(pairs))
        weight = strength * power(np.clip(events, 1, 256).astype(np.float32), 1 / 8)
        liked = np.add.reduceat(weight > 0, starts, dtype=np.int64)
        excess = np.maximum(
            liked / MAX_ITEMS, np.add.reduceat(events, starts, dtype=np.int64) / MAX_EVENTS
        )
        for user in np.flatnonzero(excess > 1):
            rows = slice(starts[user], starts[user] + lengths[user])
            weight[rows][np.argsort(age[rows], kind="stable")[MAX_ITEMS:]] = 0
            weight[rows] /= np.float32(excess[user] * excess[user])
        counts = {
            "users": np.count_nonzero(liked),
            CRAWLERS: np.count_nonzero(excess > 1),
            "purchases": buys.sum(),
            "repeat purchases": buys.sum() - np.count_nonzero(buys),
        }
        tally.counters.update({name: int(count) for name, count in counts.items()})
        barred = {"seen": events > 0, "bought": buys > 0, "none": np.zeros_like(first)}[
            self.exclude
        ]
        histories = pairs.select(
            user=pl.when(pl.Series(first)).then("user"),
            item="item",
            weight=weight,
            age=age,
            barred=barred,
            wanted=(tested > 0) & ~barred,
        )
        return histories.filter(np.repeat(liked > 0, lengths))


def _merged(rows: pl.DataFrame) -> pl.DataFrame:
    """One row a user and item. The order holds however the users are spread over tasks."""
    users = rows.select("user").unique()
    users = users.sort(buckets_of(users, ["user"]), "user").with_row_index("rank")
    ranks = rows.select("user").join(users, "user", maintain_order="left")["rank"].to_numpy()
    keys = ranks.astype(np.int64) << 32 | rows["item"].to_numpy()
    order = np.argsort(keys)
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    columns = {name: rows[name].to_numpy()[order] for name in _MERGE}
    return rows.select("user", "item")[order[starts]].with_columns(
        pl.Series(name, merge.reduceat(columns[name], starts, dtype=columns[name].dtype))
        for name, merge in _MERGE.items()
    )
