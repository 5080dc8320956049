"""When the events happened: their newest believable time, and the window that a build uses."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import polars as pl

from ....store import clock
from ....store.version.contents import Timeline
from ... import Dataset, Frames, JobError
from .visitors import NOBODY

HOUR, DAY = 3_600, 86_400
_LONG_WEEKEND, _LONG_HOLIDAY, _MONTH, _YEAR = (days * DAY for days in (2, 21, 30, 365))
_USUAL_DAYS = 14  # before a gap, which tell what is usual
_TELLING_EVENTS = 100  # fewer prove little about that
_TRICKLE = 20  # so many times fewer events than usual are no business


@dataclass(frozen=True)
class Window:
    since: int | None = None  # older events are skipped
    until: int | None = None  # and later ones
    newest: int | None = None  # ages count back from here; None if events have no times
    span: int = 0  # the seconds that the events cover, strays aside
    length: int | None = None  # of a window that slides


def hourly(times: pl.Series) -> pl.DataFrame:
    """How many times fall in each hour, and the last of them."""
    frame = times.drop_nulls().to_frame("time")
    return merged(
        [frame.select(hour=pl.col("time") // HOUR, last="time", events=pl.lit(1, pl.Int64))]
    )


def merged(histograms: list[pl.DataFrame]) -> pl.DataFrame:
    hours = pl.concat(histograms).group_by("hour").agg(pl.col("last").max(), pl.col("events").sum())
    return hours.sort("hour")


def window_of(hours: pl.DataFrame, since: str | None, as_of: int | None) -> Window:
    """`hours` must hold no event after `as_of`."""
    if hours.is_empty():
        if since:
            raise JobError("--since needs times, and no event has one: name the column with --time")
        return Window(until=as_of)
    newest = int(hours["last"][-1]) if as_of is not None else _newest_believable(hours)
    start = length = None
    if since:
        try:
            length = int(clock.duration(since))
            start = (as_of if as_of is not None else newest) - length
        except ValueError:
            start = parse_moment(since, "--since")
        hours = hours.filter(pl.col("last") >= start)
    oldest = _hour_of_share(hours, 0.01) * HOUR if len(hours) else newest
    return Window(start, as_of, newest, max(HOUR, newest - oldest), length)


def summary_of(hours: pl.DataFrame, window: Window) -> Timeline | None:
    """For the gates. Unlike the window, this may depend on the clock."""
    if window.newest is None:
        return None
    believed = min(window.newest, int(time.time()) + clock.FUTURE)
    doubtful = int(hours.filter(pl.col("last") > believed)["events"].sum())
    inside = hours.filter(pl.col("last") >= (window.since or 0))
    if window.length is None or inside.is_empty():
        return Timeline(doubtful, believed)
    percentiles = [_hour_of_share(inside, n / 50) * HOUR for n in range(50)]
    return Timeline(doubtful, believed, window.length, window.since or 0, percentiles)


def parse_moment(text: str, option: str) -> int:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise JobError(
            f"{option} {text!r} is not a time: write it as 2026-12-31T00:00:00Z"
        ) from None
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def times_at_shares(events: Dataset, window: Window, shares: Sequence[float]) -> list[int]:
    """For each share, the time that has so many of the window's users' events before it."""
    moment = pl.col("time")
    inside = moment.is_between(window.since or -(1 << 62), window.until or 1 << 62)
    inside &= ~pl.col("user").str.starts_with(NOBODY)

    def count(bucket: pl.Expr, keep: pl.Expr) -> pl.DataFrame:
        def counted(frames: Frames, _: object) -> Frames:
            counts = (f.filter(keep).group_by(bucket.alias("at")).len() for f in frames)
            yield pl.concat(counts).group_by("at").sum().sort("at")

        counts = events.transform(counted).named("split").collect()
        return counts.cast(pl.Int64).group_by("at").sum().sort("at")

    hours = count(moment // HOUR, inside)
    if hours.is_empty():
        return []
    ranks = [int(share * int(hours["len"].sum())) for share in shares]
    # Only the hours that hold those events are counted again, second by second.
    wanted = _at_ranks(hours, ranks)
    seconds = count(moment, inside & (moment // HOUR).is_in(wanted))
    others = hours.filter(~pl.col("at").is_in(wanted)).with_columns(pl.col("at") * HOUR)
    return _at_ranks(pl.concat([seconds, others]).sort("at"), ranks)


def _at_ranks(counts: pl.DataFrame, ranks: list[int]) -> list[int]:
    return (
        counts["at"]
        .gather(counts["len"].cum_sum().search_sorted(pl.Series(ranks), "right"))
        .to_list()
    )


def _newest_believable(hours: pl.DataFrame) -> int:
    """The last time, unless some events lie far beyond all others, as from a wrong clock."""
    days = hours.group_by(pl.col("hour") // 24, maintain_order=True).agg(
        pl.col("last").max(), pl.col("events").sum(), first=pl.col("hour").min() * HOUR
    )
    last, first, events = (days[name].to_numpy() for name in ("last", "first", "events"))
    gaps = first[1:] - last[:-1]
    passed = np.cumsum(events)
    start = _hour_of_share(hours, 0.01) * HOUR
    is_late = 2 * passed[:-1] > passed[-1]
    for day in np.flatnonzero((gaps > _LONG_WEEKEND) & is_late):
        lately = slice(max(0, day - _USUAL_DAYS), day + 1)
        gap = _Gap(
            seconds=gaps[day],
            span=last[day] - start,
            events=passed[-1],
            later_events=passed[-1] - passed[day],
            later_days=len(gaps) - int(day),
            usual_seconds=np.median(np.append(gaps[lately][:-1], 0)),
            usual_events=np.median(events[lately]),
        )
        if gap.ends_the_log():
            return int(last[day])
    return int(last[-1])


@dataclass(frozen=True)
class _Gap:
    """Some days without events. A shop's holiday is one too, but a usual day's events follow it."""

    seconds: int
    span: int  # of the log before it
    events: int  # in the whole log
    later_events: int
    later_days: int  # that have any
    usual_seconds: float  # of the gaps between days, shortly before it
    usual_events: float  # a day, likewise

    def ends_the_log(self) -> bool:
        if self.seconds > max(_YEAR, self.span):
            return True
        if self.events < _TELLING_EVENTS:
            return False
        is_brief = self.later_days <= 2
        if is_brief and self.seconds > max(_LONG_HOLIDAY, 2 * self.span):
            return True
        if self.later_events > self.events / _TRICKLE:
            return False
        if is_brief and self.seconds > max(_MONTH, self.span / 2):
            return True
        a_day = self.later_events / self.later_days
        is_thin = self.later_events == 1 or a_day < self.usual_events / _TRICKLE
        return is_thin and self.seconds > 3 * self.usual_seconds


def _hour_of_share(hours: pl.DataFrame, share: float) -> int:
    passed = hours["events"].cum_sum()
    return int(hours["hour"][int(passed.search_sorted(int(share * passed[-1]), "right"))])
