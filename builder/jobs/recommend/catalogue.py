"""Which items may be recommended, and how each is written in a list."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ... import Broadcast, Column, Flow, InputError, InputOptions, as_json, json_column
from ..usual_names import ITEM, WEAK_ITEM
from .reporting import say_catalogue
from .summary import LogSummary

CATALOGUE = "catalogue"  # the input's name


@dataclass(frozen=True)
class Catalogue:
    """For each item by number: `on_sale`, and `entry`, its JSON up to where the score goes."""

    table: Broadcast

    def on_sale(self) -> NDArray[np.bool]:
        return self.table.frame()["on_sale"].to_numpy()

    @classmethod
    def read(
        cls,
        flow: Flow,
        summary: LogSummary,
        item: str | None,
        copied: list[str],
        options: InputOptions,
    ) -> "Catalogue":
        items = summary.items.frame().with_columns(on_sale=True)
        if flow.has(CATALOGUE):
            listed = _listed(flow, item, copied, options).with_columns(on_sale=True)
            items = items.drop("on_sale").join(listed, "item", how="left", maintain_order="left")
            lacking = items.filter(pl.col("on_sale").is_null())["item"]
            if len(listed) and len(lacking) == len(items) > 0:
                raise InputError(
                    f"no item of the logs, such as {lacking[0]!r}, is in the catalogue: "
                    "name its column with --catalogue-item"
                )
            flow.report["catalogue"] |= {
                "logged": len(items),
                "lacking": len(lacking),
                "such as": lacking.head(3).to_list(),
            }
            say_catalogue(flow)
        on_sale = items.drop_in_place("on_sale").fill_null(False)
        fields = items.with_columns(json_column(items[name]) for name in copied).to_struct()
        entries = as_json(fields).str.strip_suffix("}") + ',"score":'
        return cls(flow.broadcast(pl.DataFrame({"on_sale": on_sale, "entry": entries})))


def _listed(flow: Flow, item: str | None, copied: list[str], options: InputOptions) -> pl.DataFrame:
    """A row an item, with the copied columns as JSON. Of repeated rows, the last value counts."""
    if taken := {"item", "score", "on_sale"} & set(copied):
        raise InputError(f"a catalogue column can't be copied under the name {min(taken)!r}")
    columns = [
        Column(
            "catalogue-item",
            "id",
            item,
            (*ITEM, "id handle"),
            weak=WEAK_ITEM,
            skip_empty=True,
            placeholders=True,
        )
    ]
    columns += [Column(f"catalogue-columns {name}", "any", name) for name in copied]

    def as_texts(rows: pl.DataFrame) -> pl.DataFrame:
        items, *others = rows
        return pl.DataFrame({"item": items} | dict(zip(copied, map(as_json, others), strict=True)))

    rows = flow.read(CATALOGUE, columns, options).map(as_texts).keep().collect("the catalogue")
    if not rows.width:
        rows = pl.DataFrame(schema=dict.fromkeys(["item", *copied], pl.String))
    cells = pl.exclude("item")
    filled = cells.filter(~cells.is_in(["null", '""'])).last()
    listed = rows.group_by("item", maintain_order=True).agg(filled.fill_null(cells.last()))
    flow.report["catalogue"] = {"items": len(listed), "repeated": len(rows) - len(listed)}
    return listed
