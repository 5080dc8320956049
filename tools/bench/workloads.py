"""Seeded workloads, written once and kept."""

import gzip
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from .harness import NIGHTKV, Bench, run

ITEMS, CLUSTERS, EVENTS_A_USER = 50_000, 200, 20
_START, _DAY, _DAYS = 1_764_547_200, 86_400, 30
_CLOUDFRONT_HEAD = (
    "#Version: 1.0\n#Fields: date time x-edge-location sc-bytes c-ip cs-method cs(Host) "
    "cs-uri-stem sc-status cs(Referer) cs(User-Agent) cs-uri-query\n"
)


class Shape(NamedTuple):
    name: str
    source: Path
    keys: int
    prefix: str


def events(bench: Bench, rows: int, *, hot: bool = False) -> Path:
    """CSV files of a million rows: users of log-normal activity, items in clusters of taste.

    If `hot`, half of all rows are one user's.
    """

    def write(folder: Path) -> None:
        files = max(10, rows // 1_000_000)
        part = _event_maker(rows, files, hot)
        for number in range(files):
            part(number).write_csv(folder / f"{number:03}.csv")

    return _kept(bench, f"events-{rows}{'-hot' * hot}", write)


def daily_json(bench: Bench, rows: int, *, wide: bool = False) -> Path:
    """The same kind of events, as a gzipped JSON Lines file for each of 30 days.

    If `wide`, each also has what a web tracker adds: 380 bytes in all, rather than 90.
    """

    def write(folder: Path) -> None:
        part = _event_maker(rows, _DAYS, hot=False)
        for day in range(_DAYS):
            text = (_tracked(part(day)) if wide else part(day)).write_ndjson().encode()
            (folder / f"{day:02}.jsonl.gz").write_bytes(gzip.compress(text, 6, mtime=0))

    return _kept(bench, f"days-{rows}{'-wide' * wide}", write)


def delivered(bench: Bench, rows: int, files: int, sender: str) -> Path:
    """Many small gzipped files in folders by hour, as `Firehose` or `CloudFront` sends them."""

    def write(folder: Path) -> None:
        events = _event_maker(rows, 1, hot=False)(0)
        if sender == "Firehose":  # with nothing between two objects
            head, lines = "", events.to_struct().struct.json_encode()
        else:
            head, lines = _CLOUDFRONT_HEAD, _as_cloudfront(events)
        for number, part in enumerate(lines.reshape((files, -1)).arr.join("")):
            (path := folder / f"{number // 100:04}/{number:06}.gz").parent.mkdir(exist_ok=True)
            path.write_bytes(gzip.compress((head + part).encode(), 6, mtime=0))

    return _kept(bench, f"{sender.lower()}-{rows}-{files}", write)


def pairs(bench: Bench, keys: int, value_size: int = 330, prefix: str = "user/") -> Path:
    """Unsorted Parquet: keys `user/N`, and lists of recommendations cut or repeated to size."""

    def write(folder: Path) -> None:
        chance = np.random.default_rng(2)
        numbers, entries = chance.permutation(keys), max(1, value_size // 33)
        step = max(1, 4_000_000 // entries)
        for first in range(0, keys, step):
            names = pl.Series(numbers[first : first + step]).cast(pl.String)
            shape = len(names), entries
            items = (ITEMS * chance.random(shape) ** 2).astype(np.int64).ravel() + 10_000
            scores = -np.sort(-chance.integers(1000, 10_000, shape)).ravel()
            texts = (
                '{"item":"i'
                + pl.Series(items).cast(pl.String)
                + '","score":0.'
                + pl.Series(scores).cast(pl.String)
                + "}"
            )
            values = "[" + texts.reshape(shape).arr.join(",") + "]"
            if value_size < 33:
                values = values.str.slice(10, value_size)
            frame = pl.DataFrame({"key": prefix + names, "value": values})
            frame.write_parquet(folder / f"{first:010}.part")
        pl.scan_parquet(sorted(folder.glob("*.part"))).sink_parquet(folder / "pairs.parquet")
        for part in folder.glob("*.part"):
            part.unlink()

    return _kept(bench, f"pairs-{keys}-{value_size}-{len(prefix)}", write) / "pairs.parquet"


def features(bench: Bench, rows: int) -> Path:
    """Parquet: a key of twelve digits, and 50 columns of floats, counts and words."""

    def write(folder: Path) -> None:
        chance = np.random.default_rng(3)
        kinds = (
            lambda: chance.random(rows).round(6),
            lambda: chance.integers(0, 1000, rows),
            lambda: "group-" + pl.Series(chance.integers(0, 50, rows)).cast(pl.String),
        )
        keys = pl.int_range(rows, eager=True).cast(pl.String).str.zfill(12)
        columns = {f"feature_{number}": kinds[number % 3]() for number in range(50)}
        pl.DataFrame({"key": keys, **columns}).write_parquet(folder / "features.parquet")

    return _kept(bench, f"features-{rows}", write) / "features.parquet"


def shapes(bench: Bench) -> Iterator[Shape]:
    """Other shapes than the usual pairs."""
    for keys, value_size, prefix in (
        (1_000, 330, "user/"),
        (bench.scaled(20_000_000), 8, "user/"),
        (bench.scaled(1_000_000), 100, "tenants/acme-corporation/regions/eu-west/" * 4),
        (bench.scaled(200_000), 4_096, "user/"),
        (bench.scaled(10_000), 65_536, "user/"),
    ):
        name = f"{keys:,} keys of {len(prefix) + len(str(keys - 1))} B, values {value_size:,} B"
        yield Shape(name, pairs(bench, keys, value_size, prefix), keys, prefix)


def pair_store(bench: Bench, source: Path, name: str, *options: str) -> Path:
    store = bench.fresh(name) / "bench"
    run([NIGHTKV, "build", "load", store, source, "--value", "value", "--no-cache", *options])
    return store


def _event_maker(rows: int, parts: int, hot: bool) -> Callable[[int], pl.DataFrame]:
    chance, users = np.random.default_rng(1), max(1, rows // EVENTS_A_USER)
    activity = np.cumsum(chance.lognormal(0, 1, users))
    tastes = chance.integers(0, CLUSTERS, (users, 2))

    def part(number: int) -> pl.DataFrame:
        size = rows // parts
        user = np.searchsorted(activity, chance.random(size) * activity[-1])
        cluster = tastes[user, (chance.random(size) < 0.3).astype(np.int64)]
        rank = (ITEMS // CLUSTERS * chance.random(size) ** 2).astype(np.int64)
        anything = (ITEMS * chance.random(size) ** 3).astype(np.int64)
        item = np.where(chance.random(size) < 0.8, rank * CLUSTERS + cluster, anything)
        if hot:
            user[chance.random(size) < 0.5] = 0
        times = _START + (number + np.sort(chance.random(size))) * _DAYS * _DAY / parts
        kinds = chance.choice(3, size, p=(0.85, 0.1, 0.05))
        return pl.select(
            user_id="u" + pl.Series(user).cast(pl.String),
            item_id="i" + pl.Series(item).cast(pl.String),
            event=pl.Series(["view", "cart", "purchase"]).gather(kinds),
            timestamp=pl.from_epoch(pl.Series(times.astype(np.int64))).dt.strftime(
                "%Y-%m-%dT%H:%M:%SZ"
            ),
        )

    return part


def _tracked(events: pl.DataFrame) -> pl.DataFrame:
    user, item = pl.col("user_id"), pl.col("item_id")
    return events.with_columns(
        session=user.hash(1).cast(pl.String),
        url=pl.format("https://shop.example/products/{}?utm_source=newsletter", item),
        referrer=pl.format("https://shop.example/products/{}", item.shift(1, fill_value="i0")),
        user_agent=pl.format(
            "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) "
            "Chrome/{}.0.0.0 Safari/537.36",
            user.hash(2) % 30 + 120,
        ),
        price=item.hash(3) % 10_000 / 100,
    )


def _as_cloudfront(events: pl.DataFrame) -> pl.Series:
    when = pl.col("timestamp").str.replace("T", "\t").str.strip_suffix("Z")
    line = "{}\tFRA2\t5120\t{}\tGET\tshop.example\t/p/{}\t200\t-\tMozilla/5.0\t-\n"
    return events.select(pl.format(line, when, "user_id", "item_id")).to_series()


def _kept(bench: Bench, name: str, write: Callable[[Path], None]) -> Path:
    if not (folder := bench.folder / name).exists():
        unfinished = bench.fresh("unfinished")
        write(unfinished)
        unfinished.rename(folder)
    return folder
