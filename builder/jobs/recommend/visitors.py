"""Visitors: who acted before logging in, or never did."""

import polars as pl
from msgspec import json

from ....store.model import keys
from ... import Dataset, Kept


def with_users(events: Kept) -> tuple[Dataset, Kept]:
    """The events, with a visitor standing in for each empty user; and the links to users."""
    pairs = events.map(lambda rows: _distinct(rows.select("visitor", "user").drop_nulls()))
    links = pairs.reduce("visitor", _unshared, _distinct).named("link visitors").keep()
    owners = links.map(lambda rows: rows.rename({"user": "owner"}))
    unknown = events.map(lambda rows: rows.filter(pl.col("user").is_null()))
    found = unknown.join(owners, "visitor", "left").map(
        lambda rows: rows.with_columns(user=pl.coalesce("owner", "visitor")).drop("owner")
    )
    known = events.map(lambda rows: rows.drop_nulls("user"))
    return known.concat(found).map(lambda rows: rows.drop("visitor")), links


def link_records(links: Kept) -> Dataset:
    """From a visitor to the user's list, and back, for `forget`."""

    def back(rows: pl.DataFrame) -> pl.DataFrame:
        users = rows.group_by("user", maintain_order=True).agg(pl.col("visitor").sort())
        listed = pl.Series(list(map(json.encode, users["visitor"].to_list())), dtype=pl.Binary)
        return users.select(key=keys.VISITORS_OF.decode() + pl.col("user"), model=listed)

    def forward(rows: pl.DataFrame) -> pl.DataFrame:
        key = keys.VISITOR.decode() + pl.col("visitor")
        return rows.select(key=key, model=pl.col("user").cast(pl.Binary))

    return links.map(forward).concat(links.reduce("user", back))


def _distinct(pairs: pl.DataFrame) -> pl.DataFrame:
    return pairs.unique(maintain_order=True)


def _unshared(pairs: pl.DataFrame) -> pl.DataFrame:
    """A device on which several people logged in belongs to none of them."""
    return _distinct(pairs).filter(pl.col("visitor").is_unique())
