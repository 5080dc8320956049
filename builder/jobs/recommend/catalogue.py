"""Which items may be recommended, and how each is written in a list."""

import json
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ....store.model.keys import FACET, facet_key
from ....store.report import some
from ... import (
    PLACEHOLDERS,
    Broadcast,
    Column,
    Flow,
    Frames,
    InputError,
    InputOptions,
    TaskContext,
    as_json,
    json_column,
)
from ..usual_names import ITEM, WEAK_ITEM
from .events import CATALOGUE
from .reporting import say_catalogue
from .summary import LogSummary

_BLANKS = ["null", '""']  # as JSON
_LONGEST_VALUE = 900  # characters of a facet's value, which is part of a key


class Described(NamedTuple):
    """The catalogue's columns that a build uses."""

    item: str | None
    copied: list[str]
    facets: list[str]
    group: str | None
    boost: str | None

    @property
    def scalars(self) -> dict[str, str]:
        """The roles of the group's and the boost's column, by name."""
        roles = {self.group: "group", self.boost: "boost"}
        return {name: role for name, role in roles.items() if name}


@dataclass(frozen=True)
class Catalogue:
    """`table` has, for each logged item by number: `boost`, 0 if it is not on sale; `group`; and
    `entry`, its JSON up to where the score goes.
    """

    table: Broadcast
    has_groups: bool

    def boost(self) -> NDArray[np.float64]:
        return self.table.frame()["boost"].to_numpy().astype(np.float64)

    def groups(self) -> NDArray[np.uint32]:
        return self.table.frame()["group"].to_numpy()[: None if self.has_groups else 0]


def read_catalogue(
    flow: Flow, summary: LogSummary, described: Described, options: InputOptions
) -> tuple[Catalogue, pl.DataFrame]:
    """Also gives each listed `item` with its `facets`, its `group`, and its `number` if logged."""
    items = summary.items.frame().with_row_index("number")
    listed = items.select(
        "item", boost=1.0, group=pl.lit(None, pl.String), entry=as_json(items["item"])
    )
    listed = listed.with_columns(
        entry='{"item":' + pl.col("entry"), facets=pl.lit([], pl.List(pl.String))
    )
    if flow.has(CATALOGUE):
        listed = _listed(flow, described, options)
    logged = items.join(listed, "item", how="left", maintain_order="left")
    if flow.has(CATALOGUE):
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
    catalogue = Catalogue(flow.broadcast(table), bool(described.group))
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


def _listed(flow: Flow, described: Described, options: InputOptions) -> pl.DataFrame:
    """A row an item. Of repeated rows, each column's last value counts."""
    item, copied, facets, group, boost = described
    if taken := {"item", "score", "because"} & set(copied):
        raise InputError(f"a catalogue column can't be copied under the name {min(taken)!r}")
    usual, an_id = (*ITEM, "id handle"), partial(Column, kind="id", placeholders=True)
    # Not the logs' own placeholders, as their 0 for a guest may be a price here.
    a_value = partial(Column, kind="any", placeholders=options.placeholders != () and PLACEHOLDERS)
    columns = [
        an_id("catalogue-item", name=item, usual=usual, weak=WEAK_ITEM, skip_empty=True),
        *(a_value(f"catalogue-columns {name}", name=name) for name in copied),
        *(a_value(f"facets {name}", name=name) for name in facets),
        *([an_id("group", name=group)] if group else []),
        *([Column("boost", "number", boost)] if boost else []),
    ]
    in_json = [column.role for column in columns if column.kind == "any"]

    def as_texts(frames: Frames, task: TaskContext) -> Frames:
        for rows in frames:
            texts = {role: task.as_json(rows[role]) for role in in_json}
            yield rows.with_columns(**texts).rename({"catalogue-item": "item"})

    read = flow.read(CATALOGUE, columns, options).transform(as_texts)
    rows = read.keep().collect("the catalogue")
    absent = pl.DataFrame(schema=dict.fromkeys(["item", "group", *in_json], pl.String))
    rows = pl.concat([absent.with_columns(boost=1.0), rows], how="diagonal_relaxed")
    cells = pl.col(in_json)
    filled = cells.filter(~cells.is_in(_BLANKS)).last().fill_null(cells.last())
    listed = rows.group_by("item", maintain_order=True).agg(
        pl.col("group", "boost").drop_nulls().last(), *[filled] * bool(in_json)
    )
    flow.report["catalogue"] = {"items": len(listed), "repeated": len(rows) - len(listed)}
    if len(rows) > len(listed):
        _note_disagreements(flow, rows, described)
    for name, number in listed.filter(pl.col("boost") < 0).select("item", "boost").head(1).rows():
        raise InputError(f"the boost of {name!r} is {number:g}, and a boost is 0 or more")
    shown = {name: json_column(listed[f"catalogue-columns {name}"]) for name in copied}
    entries = as_json(pl.DataFrame({"item": listed["item"]} | shown).to_struct())
    values = [_facet_values(name, listed[f"facets {name}"]) for name in facets]
    _note_fill(flow, listed, described, values)
    factor = pl.col("boost").fill_null(1)
    return listed.select(
        "item",
        "group",
        boost=pl.when(factor > 0).then(factor.clip(1e-4, 1e4)).otherwise(0),
        entry=entries.str.strip_suffix("}"),
        facets=pl.concat_list(values) if values else pl.lit([], pl.List(pl.String)),
    )


def _note_fill(
    flow: Flow, listed: pl.DataFrame, described: Described, facets: list[pl.Series]
) -> None:
    counts = {name: listed[role].count() for name, role in described.scalars.items()}
    for name, values in zip(described.facets, facets, strict=True):
        counts[name] = int((values.list.len() > 0).sum())
    for name, count in counts.items():
        flow.filled[name] = round(count / max(1, len(listed)), 4)
        if len(listed) and not count:
            flow.say("note", f"the catalogue's column {name!r} has no value for any item")


def _note_disagreements(flow: Flow, rows: pl.DataFrame, described: Described) -> None:
    """A shop may repeat an item for each of its languages."""
    roles = {name: f"catalogue-columns {name}" for name in described.copied}
    roles |= {name: f"facets {name}" for name in described.facets}
    roles |= described.scalars
    repeated = rows.filter(pl.col("item").is_duplicated())
    for name, role in roles.items():
        filled = repeated.filter(~pl.col(role).cast(pl.String).is_in(_BLANKS))
        items = filled.unique(["item", role], maintain_order=True)["item"]
        if len(torn := items.filter(items.is_duplicated()).unique(maintain_order=True)):
            flow.say(
                "note",
                f"the catalogue's repeated rows disagree in {name!r} for "
                f"{some(len(torn), 'item')}, such as {torn[0]!r}. The last row counts",
            )


def _facet_values(facet: str, cells: pl.Series) -> pl.Series:
    """Each cell's values as FACET:VALUE. It holds one, or `a|b`, or a list."""

    def values_in(cell: Any) -> list[str]:
        if isinstance(cell, list):
            return [value for each in cell for value in values_in(each)]
        text = cell if isinstance(cell, str) else "" if cell is None else json.dumps(cell)
        values = (value.strip() for value in text.split("|"))
        given = (f"{facet}:{value}" for value in values if 0 < len(value) < _LONGEST_VALUE)
        return [facet_key(each.encode()).removeprefix(FACET).decode() for each in given]

    distinct = cells.fill_null("null").unique()
    lists = [sorted(set(values_in(json.loads(cell)))) for cell in distinct]
    places = cells.fill_null("null").cast(pl.Enum(distinct)).to_physical()
    return pl.Series(lists, dtype=pl.List(pl.String)).gather(places)
