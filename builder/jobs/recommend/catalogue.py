"""Which items may be recommended, and how each is written in a list."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ... import (
    Broadcast,
    Flow,
    InputError,
    as_json,
)
from .catalogue_rows import CatalogueRows, by_item
from .reporting import say_catalogue
from .summary import LogSummary


@dataclass(frozen=True)
class Catalogue:
    """`table` has, for each logged item by number: `boost`, 0 if it is not on sale; `group`; and
    `entry`, its JSON up to where the score goes.
    """

    table: Broadcast
    has_groups: bool

    def boost(self) -> NDArray[np.float64]:
        return self.table.frame()["boost"].to_numpy().astype(np.float64)

    def groups(self) -> NDArray[np.uint32] | None:
        return self.table.frame()["group"].to_numpy() if self.has_groups else None


def catalogue_of(
    flow: Flow, summary: LogSummary, listing: CatalogueRows | None
) -> tuple[Catalogue, pl.DataFrame]:
    """Also gives each listed `item` with its `facets`, its `group`, and its `number` if logged."""
    items = summary.items.frame().with_row_index("number")
    listed = items.select(
        "item", boost=1.0, group=pl.lit(None, pl.String), entry=as_json(items["item"])
    )
    listed = listed.with_columns(
        entry='{"item":' + pl.col("entry"), facets=pl.lit([], pl.List(pl.String))
    )
    if listing:
        listed = by_item(flow, listing)
    logged = items.join(listed, "item", how="left", maintain_order="left")
    if listing:
        _account(flow, len(listed), logged)
        flow.note_known("", listed["item"])
    # A group's number is that of its first logged item.
    firsts = logged.drop_nulls("group").group_by("group").agg(first=pl.col("number").min())
    logged = logged.join(firsts, "group", how="left", maintain_order="left")
    table = logged.select(
        pl.col("boost").fill_null(0).cast(pl.Float32),
        group=pl.coalesce("first", "number"),
        entry=pl.col("entry").fill_null('{"item":' + as_json(logged["item"])) + ',"score":',
    )
    known = listed.join(items, "item", how="left", maintain_order="left")
    known = known.join(firsts, "group", how="left", maintain_order="left")
    catalogue = Catalogue(flow.broadcast(table), bool(listing and listing.described.group))
    return catalogue, known.select("item", "number", "facets", group="first")


def _account(flow: Flow, listed: int, logged: pl.DataFrame) -> None:
    lacking = logged.filter(pl.col("boost").is_null())["item"]
    if listed and len(lacking) == len(logged) > 0:
        raise InputError(
            f"no item of the logs, such as {lacking[0]!r}, is in the catalogue: "
            "name its column with --catalogue-item"
        )
    examples = lacking.head(3).to_list()
    flow.report["catalogue"] |= {
        "logged": len(logged),
        "lacking": len(lacking),
        "such as": examples,
    }
    say_catalogue(flow)
