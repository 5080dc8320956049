"""The stored lists, `user/ID`, `item/ID` and `popular`; and the model's records beside them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ....store.model import keys
from ....store.table.columns import cut_at
from ... import Frames, TaskContext, json_column
from . import records
from .catalogue import Catalogue
from .histories import Histories
from .kernels.lists import as_json
from .kernels.sparse import NONE
from .model import Array, Lists, Ranked, Scorer
from .reporting import Variety
from .summary import LogSummary
from .training import Neighbours
from .visitors import NOBODY

_BYTES_AT_ONCE = 8 << 20


def scorer_of(neighbours: Neighbours, catalogue: Catalogue) -> Scorer:
    near = Lists(neighbours.near_items.array(), neighbours.near_scores.array())
    strengths, popularity = neighbours.by_item.array()[3], neighbours.popularity()
    return Scorer(near, strengths, popularity, neighbours.settings, catalogue.groups())


@dataclass(frozen=True)
class Lister:
    summary: LogSummary
    catalogue: Catalogue
    neighbours: Neighbours
    together: Neighbours | None
    top: int

    def for_users(self, frames: Frames, context: TaskContext) -> Frames:
        scorer, entries = scorer_of(self.neighbours, self.catalogue), self._entries()
        step, variety = _lists_at_once(entries, self.top), Variety(len(entries))
        for block in Histories.in_blocks(frames):
            users, histories = block
            if (is_nobody := users.str.starts_with(NOBODY)).any():
                users, histories = (
                    users.filter(~is_nobody),
                    histories.of_users(~is_nobody.to_numpy()),
                )
            for first in range(0, len(users), step):
                names, some = users[first : first + step], histories.between(first, first + step)
                yield records.histories(names, some, scorer)
                if not (has_list := some.each_user(some.weight > 0) > 0).all():
                    names, some = names.filter(has_list), some.of_users(has_list)
                if len(names):
                    lists = scorer.for_users(some, self.top)
                    items = lists.items
                    variety.add(items[items != NONE], lists.padding)
                    yield _stored(keys.USER.decode() + names, lists, entries)
                    yield records.marks(keys.PADDED_USER, names.filter(lists.padding > 0))
        context.set_result(variety.brief())

    def for_items(self, frames: Frames, _: TaskContext) -> Frames:
        """For frames of item numbers. The task that has item 0 also gives what is for all."""
        scorer, entries = scorer_of(self.neighbours, self.catalogue), self._entries()
        together = scorer_of(self.together, self.catalogue) if self.together else None
        names, groups = self.summary.items.frame()["item"], self.catalogue.groups()
        step = _lists_at_once(entries, max(self.top, self.neighbours.settings.neighbours // 2))
        for numbers in (frame["item"].to_numpy() for frame in frames):
            if 0 in numbers:
                nobody = Histories.of_baskets(np.zeros(1), np.zeros(0), 0)
                lists = scorer.by_popularity(nobody, self.top)
                yield _stored(pl.Series([keys.POPULAR.decode()]), lists, entries)
                yield records.over_all_items(scorer, self.catalogue)
            for start in range(0, len(numbers), step):
                items = numbers[start : start + step]
                yield from records.of_items(items, names, entries, scorer, together)
                items = items[scorer.popularity.overall[items] > 0]
                if len(items):
                    lists = scorer.for_items(_with_variants(items, groups), self.top)
                    yield _stored(keys.ITEM.decode() + names.gather(items), lists, entries)
                    yield records.marks(keys.PADDED_ITEM, names.gather(items[lists.padding > 0]))

    def _entries(self) -> pl.Series:
        return self.catalogue.table.frame()["entry"]


def _with_variants(items: Array, groups: Array | None) -> Histories:
    """A history for each item, which bars the item's group."""
    if groups is None:
        return Histories.of_baskets(np.ones(len(items)), items, 1)
    order = np.argsort(groups, kind="stable")
    low, high = (np.searchsorted(groups[order], groups[items], side) for side in ("left", "right"))
    members = np.concatenate([order[a:b] for a, b in zip(low, high, strict=True)])
    return Histories.of_baskets(high - low, members, members == np.repeat(items, high - low))


def _lists_at_once(entries: pl.Series, top: int) -> int:
    entry_size = int(entries.estimated_size()) // max(1, len(entries)) + 64
    return max(1, _BYTES_AT_ONCE // (top * entry_size))


def _stored(names: pl.Series, lists: Ranked, entries: pl.Series) -> pl.DataFrame:
    texts = cut_at(*as_json(lists.ranks, entries))
    return pl.DataFrame({"key": names, "value": json_column(texts)})
