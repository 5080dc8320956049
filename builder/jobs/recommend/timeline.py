"""When the events happened: their newest believable time, and the window that a build uses."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import polars as pl

from ....store import clock
from ....store.contents import Timeline
from ... import Dataset, Frames, JobError
from .visitors import NOBODY

HOUR, DAY = 3_600, 86_400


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
            start = (as_of if as_of is not None else newest) - (
                length := int(clock.duration(since))
            )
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
    """The last time, unless some events lie far beyond all others, as from a wrong clock.

    A shop that opens again after a holiday also leaves a gap, but a usual day's events follow it.
    """
    days = hours.group_by(pl.col("hour") // 24, maintain_order=True).agg(
        pl.col("last").max(), pl.col("events").sum(), first=pl.col("hour").min() * HOUR
    )
    last, first, events = (days[name].to_numpy() for name in ("last", "first", "events"))
    gaps, passed, total = first[1:] - last[:-1], np.cumsum(events), int(events.sum())
    spans = last - _hour_of_share(hours, 0.01) * HOUR
    for day in np.flatnonzero((gaps > 2 * DAY) & (2 * passed[:-1] > total)):
        gap, later, later_days = gaps[day], total - passed[day], len(gaps) - day
        is_leap = total >= 100 and later_days <= 2 and gap > max(21 * DAY, 2 * spans[day])
        if is_leap or gap > max(365 * DAY, spans[day]):
            return int(last[day])
        # A handful of events proves little about what is usual.
        if total >= 100 and later <= total / 20:
            lately = slice(max(0, day - 14), day + 1)
            usual_gap = np.median(np.append(gaps[lately][:-1], 0))
            is_thin = later == 1 or later / later_days < np.median(events[lately]) / 20
            is_lone = later_days <= 2 and gap > max(30 * DAY, spans[day] / 2)
            if is_lone or (is_thin and gap > 3 * usual_gap):
                return int(last[day])
    return int(last[-1])


def _hour_of_share(hours: pl.DataFrame, share: float) -> int:
    passed = hours["events"].cum_sum()
    return int(hours["hour"][int(passed.search_sorted(int(share * passed[-1]), "right"))])
