"""The stored lists: `user/ID`, `item/ID` and `popular`."""

import numpy as np
import polars as pl

from ....store.lists import ITEM, POPULAR, USER
from ... import Frames, json_column
from . import kernels
from .catalogue import Catalogue
from .histories import Histories
from .model import Lists, Scorer
from .summary import LogSummary
from .training import Model

_BYTES_AT_ONCE = 8 << 20


def scorer_of(model: Model) -> Scorer:
    near = Lists(model.near_items.array(), model.near_scores.array())
    return Scorer(near, model.by_item.array()[3], model.popularity(), model.settings)


def user_lists(frames: Frames, model: Model, catalogue: Catalogue, top: int) -> Frames:
    scorer, entries = scorer_of(model), catalogue.table.frame()["entry"]
    step = _lists_at_once(entries, top)
    for users, histories in Histories.in_blocks(frames):
        for first in range(0, len(users), step):
            lists = scorer.for_users(histories.between(first, first + step), top)
            yield _stored(USER.decode() + users[first : first + step], lists, entries)


def item_lists(
    frames: Frames, model: Model, summary: LogSummary, catalogue: Catalogue, top: int
) -> Frames:
    """For frames of item numbers. The task that has item 0 also gives `popular`."""
    scorer, entries = scorer_of(model), catalogue.table.frame()["entry"]
    names, liked = summary.items.frame()["item"], model.popularity().overall > 0
    for frame in frames:
        numbers = frame["item"].to_numpy()
        if 0 in numbers and liked.any():
            yield _stored(pl.Series([POPULAR.decode()]), scorer.for_strangers(top), entries)
        numbers, step = (
            numbers[liked[numbers]],
            _lists_at_once(entries, max(top, model.settings.neighbours // 4)),
        )
        for start in range(0, len(numbers), step):
            items = numbers[start : start + step]
            yield _stored(
                ITEM.decode() + names.gather(items), scorer.for_items(items, top), entries
            )


def _lists_at_once(entries: pl.Series, top: int) -> int:
    entry_size = int(entries.estimated_size()) // max(1, len(entries)) + 64
    return max(1, _BYTES_AT_ONCE // (top * entry_size))


def _stored(keys: pl.Series, lists: Lists, entries: pl.Series) -> pl.DataFrame:
    kernels.round_scores(*lists)
    items = pl.Series(lists.items.ravel())
    texts = entries.gather(items.set(items == kernels.NONE, None)) + pl.Series(
        lists.scores.ravel()
    ).cast(pl.String)
    joined = texts.reshape(lists.items.shape).arr.join("},")
    closing = pl.Series(["}]", "]"]).gather((lists.items[:, 0] == kernels.NONE).astype(np.uint8))
    return pl.DataFrame({"key": keys, "value": json_column("[" + joined + closing)})
