"""Visitors: who acted before logging in, or never did. Their IDs are not those of users."""

from functools import partial

import polars as pl
from msgspec import json

from ....store.erasure.forgotten import Forgotten
from ....store.model import keys
from ....store.version.contents import FORGOTTEN
from ... import Dataset, Frames, Kept, TaskContext

# Starts the name of one who gets no list: an order without a customer, or a visitor without an ID.
NOBODY = "\0"
_ERASED = NOBODY  # stands for any forgotten user


def without_forgotten(forgotten: Forgotten, frames: Frames, context: TaskContext) -> Frames:
    """All that is left of a forgotten user is that somebody logged in on their other devices.

    A user who logs in on a forgotten visitor's device keeps their own events.
    """
    for rows in frames:
        is_user = _flags(forgotten, rows["user"], visitors=False)
        is_visitor = _flags(forgotten, rows["visitor"], visitors=True)
        # Blank first, as a null would only mask the text, and the ledger would get it.
        rows = rows.with_columns(rows["visitor"].set(is_visitor, "").set(is_visitor, None))
        kept = rows.remove(is_user | (is_visitor & rows["user"].is_null()))
        context.skip(FORGOTTEN, len(rows) - len(kept))
        devices = rows["visitor"].filter(is_user).drop_nulls().unique(maintain_order=True)
        logins = devices.to_frame().with_columns(user=pl.lit(_ERASED))
        yield pl.concat([kept, logins], how="diagonal")


def with_users(events: Kept, forgotten: Forgotten) -> tuple[Dataset, Kept]:
    """The events, with somebody standing in for each empty user; and each visitor's link."""
    identify = partial(_identified, forgotten)
    links = events.map(_sightings).reduce("visitor", identify, _distinct)
    links = links.named("link visitors").keep()
    owners = links.map(lambda rows: rows.select("visitor", "owner"))
    unknown = events.map(lambda rows: rows.filter(pl.col("user").is_null()))
    found = unknown.join(owners, "visitor", "left").transform(_as_their_owners)
    known = events.map(lambda rows: rows.filter(pl.col("user") != _ERASED))
    return known.concat(found).map(lambda rows: rows.drop("visitor")), links


def link_records(links: Dataset) -> Dataset:
    """From a visitor to the user's list, and back, for `forget`."""

    def back(rows: pl.DataFrame) -> pl.DataFrame:
        users = rows.group_by("user", maintain_order=True).agg(pl.col("visitor").sort())
        listed = pl.Series(list(map(json.encode, users["visitor"].to_list())), dtype=pl.Binary)
        return users.select(key=keys.VISITORS_OF.decode() + pl.col("user"), model=listed)

    def forward(rows: pl.DataFrame) -> pl.DataFrame:
        marks = pl.lit(keys.NO_USER)
        for mark, holds in (
            (keys.OWN_LIST, pl.col("owner") == pl.col("visitor")),
            (keys.SHARED, pl.col("is_shared")),
        ):
            marks += pl.when(holds).then(pl.lit(mark)).otherwise(pl.lit(b""))
        key = keys.VISITOR.decode() + pl.col("visitor")
        return rows.select(key=key, model=pl.col("user").cast(pl.Binary).fill_null(marks))

    links = links.map(lambda rows: rows.filter(pl.col("owner") != _ERASED))
    linked = links.map(lambda rows: rows.drop_nulls("user"))
    return links.map(forward).concat(linked.reduce("user", back))


def _as_their_owners(frames: Frames, context: TaskContext) -> Frames:
    for rows in frames:
        kept = rows.filter(pl.col("owner") != _ERASED)
        context.skip(FORGOTTEN, len(rows) - len(kept))
        yield kept.with_columns(user="owner").drop("owner")


def _sightings(rows: pl.DataFrame) -> pl.DataFrame:
    """Each visitor with whoever was logged in, and each ID that is a user's."""
    visits = rows.select("visitor", "user", is_user=False)
    users = rows.select(visitor="user", user=pl.lit(None, pl.String), is_user=True)
    return _distinct(pl.concat([visits, users]).drop_nulls("visitor"))


def _identified(forgotten: Forgotten, sightings: pl.DataFrame) -> pl.DataFrame:
    """Each `visitor`, their `user` if they have one, and the `owner` of their events."""
    visitor, user, is_user = pl.col("visitor"), pl.col("user"), pl.col("is_user")
    visitors = (
        _distinct(sightings)
        .group_by("visitor", maintain_order=True)
        .agg(
            user.max(),
            logins=user.count(),
            is_anonymous=(user.is_null() & ~is_user).any(),
            is_taken=is_user.any(),
        )
    )
    # A device on which several people logged in belongs to none of them.
    visitors = visitors.with_columns(user=pl.when(pl.col("logins") == 1).then(user))
    visitors = visitors.filter((pl.col("logins") > 0) | pl.col("is_anonymous"))
    is_taken = pl.col("is_taken") | _flags(forgotten, visitors["visitor"], visitors=False)
    stand_in = pl.when(is_taken).then(2 * NOBODY + visitor).otherwise(visitor)
    return visitors.select(
        visitor, user, owner=user.fill_null(stand_in), is_shared=pl.col("logins") > 1
    )


def _flags(forgotten: Forgotten, names: pl.Series, *, visitors: bool) -> pl.Series:
    """For each name, whether it is forgotten."""
    distinct = names.drop_nulls().unique() if forgotten else names.clear()
    flags = forgotten.flags(distinct.cast(pl.Binary).to_list(), visitors=visitors)
    listed = distinct.filter(pl.Series(flags, dtype=pl.Boolean))
    return names.is_in(listed.implode()).fill_null(False)


def _distinct(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.unique(maintain_order=True)
