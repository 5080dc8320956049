"""Reads a catalogue's rows, and makes one of each item's."""

import json
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from ....store.model.keys import FACET, facet_key
from ....store.version.report import some
from ... import (
    PLACEHOLDERS,
    Column,
    Flow,
    Frames,
    InputError,
    InputOptions,
    Kept,
    TaskContext,
    as_json,
    json_column,
)
from ..usual_names import ITEM, WEAK_ITEM

CATALOGUE = "catalogue"  # the input's name
_BLANKS = ["null", '""']  # as JSON
_LONGEST_VALUE = 900  # characters of a facet's value, which is part of a key


class CatalogueColumns(NamedTuple):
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


class CatalogueRows(NamedTuple):
    rows: Kept
    described: CatalogueColumns

    @property
    def size(self) -> int:
        """Of its items' entries, at the most."""
        names = sum(len(json.dumps(name)) + 2 for name in self.described.copied)
        return self.rows.size + names * self.rows.rows


def read_rows(flow: Flow, described: CatalogueColumns, options: InputOptions) -> CatalogueRows:
    item, copied, facets, group, boost = described
    if taken := {"item", "score", "because"} & set(copied):
        raise InputError(f"a catalogue column can't be copied under the name {min(taken)!r}")
    usual, an_id = (*ITEM, "id handle"), partial(Column, kind="id", placeholders=True)
    # Not the logs' own placeholders, as their 0 for a guest may be a price here.
    words = () if options.placeholders == () else PLACEHOLDERS
    a_value = partial(Column, kind="any", placeholders=words)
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

    return CatalogueRows(
        flow.read(CATALOGUE, columns, options).transform(as_texts).keep(), described
    )


def by_item(flow: Flow, listing: CatalogueRows) -> pl.DataFrame:
    """A row an item. Of repeated rows, each column's last value counts."""
    rows, described = listing.rows.collect("the catalogue"), listing.described
    copied, facets = described.copied, described.facets
    in_json = [*(f"catalogue-columns {n}" for n in copied), *(f"facets {n}" for n in facets)]
    absent = pl.DataFrame(schema=dict.fromkeys(["item", "group", *in_json], pl.String))
    rows = pl.concat([absent.with_columns(boost=1.0), rows], how="diagonal_relaxed")
    cells = pl.col(in_json)
    filled = cells.filter(~cells.is_in(_BLANKS)).last().fill_null(cells.last())
    listed = rows.group_by("item", maintain_order=True).agg(
        pl.col("group", "boost").drop_nulls().last(), *([filled] if in_json else [])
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
    flow: Flow, listed: pl.DataFrame, described: CatalogueColumns, facets: list[pl.Series]
) -> None:
    counts = {name: listed[role].count() for name, role in described.scalars.items()}
    for name, values in zip(described.facets, facets, strict=True):
        counts[name] = int((values.list.len() > 0).sum())
    for name, count in counts.items():
        flow.filled[name] = round(count / max(1, len(listed)), 4)
        if len(listed) and not count:
            flow.say("note", f"the catalogue's column {name!r} has no value for any item")


def _note_disagreements(flow: Flow, rows: pl.DataFrame, described: CatalogueColumns) -> None:
    """A shop may repeat an item for each of its languages."""
    roles = {name: f"catalogue-columns {name}" for name in described.copied}
    roles |= {name: f"facets {name}" for name in described.facets}
    roles |= described.scalars
    repeated = rows.filter(pl.col("item").is_duplicated())
    for name, role in roles.items():
        filled = repeated.filter(~pl.col(role).cast(pl.String).is_in(_BLANKS))
        items = filled.unique(["item", role], maintain_order=True)["item"]
        conflicting = items.filter(items.is_duplicated()).unique(maintain_order=True)
        if len(conflicting):
            flow.say(
                "note",
                f"the catalogue's repeated rows disagree in {name!r} for "
                f"{some(len(conflicting), 'item')}, such as {conflicting[0]!r}. The last counts",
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
