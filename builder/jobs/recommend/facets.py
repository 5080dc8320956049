"""The model's records of facets, of groups, and of items that only the catalogue knows."""

from typing import Any

import numpy as np
import polars as pl
from msgspec import json

from ....store.limits import MAX_KEY_BYTES
from ....store.model import keys
from .popularity import Popularity


def catalogue_records(listed: pl.DataFrame, popularity: Popularity) -> pl.DataFrame:
    ranking = pl.DataFrame({"number": popularity.ranking[1]})
    ranked = ranking.join(listed, "number", maintain_order="left")
    by_facet = ranked.explode("facets", empty_as_null=False).drop_nulls("facets")
    pairs = [(keys.FACET + f.encode(), numbers) for f, numbers in _members(by_facet, "facets")]
    by_group = listed.drop_nulls(["group", "number"]).sort("number")
    pairs += [(keys.GROUP % group, numbers) for group, numbers in _members(by_group, "group")]
    is_liked = pl.Series(popularity.overall > 0).gather(listed["number"]).fill_null(False)
    new = listed.filter(
        ~is_liked, (pl.col("facets").list.len() > 0) | pl.col("group").is_not_null()
    )
    pairs += [
        (keys.NEW_ITEM + item.encode(), json.encode([group, *facets]))
        for item, group, facets in new.select("item", "group", "facets").rows()
    ]
    kept = [pair for pair in pairs if len(pair[0]) <= MAX_KEY_BYTES]
    return pl.DataFrame(kept, {"key": pl.Binary, "model": pl.Binary}, orient="row")


def _members(items: pl.DataFrame, by: str) -> list[tuple[Any, bytes]]:
    groups = items.group_by(by, maintain_order=True).agg("number")
    data = groups["number"].explode(empty_as_null=False).to_numpy().astype("<u4").tobytes()
    ends = np.append(0, 4 * np.cumsum(groups["number"].list.len().to_numpy(), dtype=np.int64))
    return [(name, data[ends[n] : ends[n + 1]]) for n, name in enumerate(groups[by])]
