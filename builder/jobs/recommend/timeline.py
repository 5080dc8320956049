"""When the events happened: their newest believable time, and the window that a build uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import polars as pl

from ....store import clock
from ...errors import JobError
from ...flow.dataset import Dataset
from ...flow.spill import Frames, stacked

HOUR, DAY = 3_600, 86_400


@dataclass(frozen=True)
class Window:
    since: int | None = None  # older events are skipped
    until: int | None = None  # and later ones
    newest: int | None = None  # ages count back from here; None if events have no times
    span: int = 0  # the seconds that the events cover, strays aside


def hourly(times: pl.Series) -> pl.DataFrame:
    """How many times fall in each hour, and the last of them."""
    frame = times.drop_nulls().to_frame("time")
    return merged(
        [frame.select(hour=pl.col("time") // HOUR, last="time", events=pl.lit(1, pl.Int64))]
    )


def merged(histograms: list[pl.DataFrame]) -> pl.DataFrame:
    hours = stacked(histograms).group_by("hour").agg(pl.col("last").max(), pl.col("events").sum())
    return hours.sort("hour")


def window_of(hours: pl.DataFrame, since: str | None, as_of: int | None) -> Window:
    """`hours` must hold no event after `as_of`."""
    if hours.is_empty():
        if since:
            raise JobError("--since needs times, and no event has one: name the column with --time")
        return Window(until=as_of)
    newest = int(hours["last"][-1]) if as_of is not None else _newest_believable(hours)
    start = None
    if since:
        try:
            start = (as_of if as_of is not None else newest) - int(clock.duration(since))
        except ValueError:
            start = parse_moment(since, "--since")
        hours = hours.filter(pl.col("last") >= start)
    oldest = _hour_of_share(hours, 0.01) * HOUR if len(hours) else newest
    return Window(start, as_of, newest, max(HOUR, newest - oldest))


def parse_moment(text: str, option: str) -> int:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise JobError(
            f"{option} {text!r} is not a time: write it as 2026-12-31T00:00:00Z"
        ) from None
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def times_at_shares(events: Dataset, window: Window, shares: Sequence[float]) -> list[int]:
    """For each share, the time that has so many of the window's events before it."""
    time = pl.col("time")
    inside = time.is_between(window.since or -(1 << 62), window.until or 1 << 62)

    def count(bucket: pl.Expr, keep: pl.Expr) -> pl.DataFrame:
        def counted(frames: Frames, _: object) -> Frames:
            counts = (f.filter(keep).group_by(bucket.alias("at")).len() for f in frames)
            yield stacked(counts).group_by("at").sum().sort("at")

        counts = events.transform(counted).named("split").collect()
        return counts.cast(pl.Int64).group_by("at").sum().sort("at")

    hours = count(time // HOUR, inside)
    if hours.is_empty():
        return []
    ranks = [int(share * int(hours["len"].sum())) for share in shares]
    # Only the hours that hold those events are counted again, second by second.
    wanted = _at_ranks(hours, ranks)
    seconds = count(time, inside & (time // HOUR).is_in(wanted))
    others = hours.filter(~pl.col("at").is_in(wanted)).with_columns(pl.col("at") * HOUR)
    return _at_ranks(pl.concat([seconds, others]).sort("at"), ranks)


def _at_ranks(counts: pl.DataFrame, ranks: list[int]) -> list[int]:
    return (
        counts["at"]
        .gather(counts["len"].cum_sum().search_sorted(pl.Series(ranks), "right"))
        .to_list()
    )


def _newest_believable(hours: pl.DataFrame) -> int:
    """The last time, unless a few events lie far beyond all others, as from a wrong clock."""
    last, events = hours["last"].to_numpy(), hours["events"].to_numpy()
    total = int(events.sum())
    later = total - np.cumsum(events)
    span = last - _hour_of_share(hours, 0.01) * HOUR
    # A handful of events proves little about what is usual, so it takes a wider gap.
    gap = np.maximum(7 * DAY, span // 10) if total >= 100 else np.maximum(365 * DAY, span)
    strays_follow = (np.diff(last) > gap[:-1]) & (later[:-1] <= max(1, total // 100))
    return int(last[strays_follow.argmax()] if total > 2 and strays_follow.any() else last[-1])


def _hour_of_share(hours: pl.DataFrame, share: float) -> int:
    passed = hours["events"].cum_sum()
    return int(hours["hour"][int(passed.search_sorted(int(share * passed[-1]), "right"))])
