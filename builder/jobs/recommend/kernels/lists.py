"""Many histories at once: to ranks, and to bytes. The scoring and the JSON are the server's."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.string import memcpy
from cython.cimports.nightkv.store.table import arrow, raw
from cython.cimports.nightkv.store.table.raw import Floats, Uints, i64

from .....store.model.entries import close_list, open_entry
from .....store.model.ranks import NO_ITEM, item_of
from .....store.model.scores import Scores
from .....store.table.buffer import Buffer
from .....store.table.strings import Strings

_USUAL_ENTRY = 34  # bytes


def rank(histories: Any, near: Any, recipe: Any, out: Any) -> None:
    """Each history's list. `model.Recipe` says what goes into it."""
    offsets = raw.longs(histories.offsets)
    items = raw.uints(histories.item)
    barred = raw.flags(histories.barred)
    users: i64 = histories.users
    last: i64 = len(histories.item) - 1

    near_items = raw.uints(near.items)
    near_scores = raw.floats(near.scores)
    width: i64 = near.items.shape[1]

    sources = raw.uints(recipe.sources)
    weights = raw.floats(recipe.weights)
    bought = _floats_or_null(recipe.purchases)
    repeat: cython.double = recipe.repeat
    blend: cython.double = recipe.blend
    ranking = raw.uints(recipe.ranking)
    ranking_size: i64 = len(recipe.ranking)

    ranks = raw.longs(out.ranks)
    padding = raw.longs(out.padding)
    top: i64 = out.ranks.shape[1]

    scores = Scores(len(recipe.prior), top)
    scores.prior = raw.floats(recipe.prior)
    scores.likeness = _floats_or_null(recipe.likeness)
    if recipe.groups is not None:
        scores.groups = raw.uints(recipe.groups)

    with cython.nogil:
        for user in range(users):
            for at in range(offsets[user], offsets[user + 1]):
                if barred[at]:
                    scores.bar(items[at])
            for at in range(offsets[user], offsets[user + 1]):
                coming = width * sources[min(at + 2, last)]
                raw.prefetch(near_items + coming, 4 * width - 1)
                raw.prefetch(near_scores + coming, 4 * width - 1)
                if weights[at] > 0:
                    row = width * sources[at]
                    count = _filled(near_items + row, width)
                    scores.add_row(near_items + row, near_scores + row, count, weights[at])
            if scores.likeness:
                scores.take_out_fashion()
            scores.rescale()
            for at in range(offsets[user], offsets[user + 1]):
                if bought and bought[at] > 0:
                    scores.add_row(items + at, bought + at, 1, repeat * scores.best)

            for at in range(scores.rank(top, blend, ranking, ranking_size)):
                ranks[user * top + at] = scores.ranks[at]
                padding[user] += scores.is_padding(scores.ranks[at])
            scores.clear()


def as_json(rows_of_ranks: Any, entry_column: Any) -> tuple[Any, Any]:
    """The lists one after the other, and where each starts and ends."""
    ranks = raw.longs(rows_of_ranks)
    top: i64 = rows_of_ranks.shape[1]
    entries = Strings(entry_column)
    cuts = np.zeros(len(rows_of_ranks) + 1, np.int64)
    ends = raw.longs(cuts) + 1
    last: i64 = len(rows_of_ranks) - 1
    text = Buffer()
    text.room(_USUAL_ENTRY * rows_of_ranks.size)
    for row in range(len(rows_of_ranks)):
        own = ranks + row * top
        for at in range(top):
            entries.prefetch_place(item_of(ranks[min(row + 1, last) * top + at]))
            entries.prefetch(item_of(own[at]))
        for at in range(top):
            if own[at]:
                head, size = arrow.text_at(entries.rows, item_of(own[at]))
                open_entry(text, head, size, own[at], at == 0)
        close_list(text, own[0] == 0)
        ends[row] = text.size
    return text.view(), cuts


def pack_histories(histories: Any, source_weights: Any, purchases: Any) -> tuple[Any, Any]:
    """The model's records one after the other, and where each starts and ends."""
    offsets = raw.longs(histories.offsets)
    items = raw.uints(histories.item)
    barred = raw.flags(histories.barred)
    weights = raw.floats(source_weights)
    bought = raw.floats(purchases)
    cuts = np.zeros(len(histories.offsets), np.int64)
    ends = raw.longs(cuts) + 1
    packed = Buffer()
    for user in range(len(histories.offsets) - 1):
        start = offsets[user]
        count = offsets[user + 1] - start
        record = cython.cast(Uints, packed.room(8 + 20 * count))
        record[0] = _pack_scored(items + start, weights + start, count, record + 2)
        size: i64 = 2 + 2 * record[0]
        record[1] = _pack_scored(items + start, bought + start, count, record + size)
        size += 2 * record[1]
        for at in range(start, start + count):
            record[size] = items[at]
            size += barred[at]
        packed.size += 4 * size
        ends[user] = packed.size
    return packed.view(), cuts


def pack_neighbours(own_items: Any, near: Any, row_weights: Any) -> tuple[Any, Any]:
    """The same for some items' neighbours."""
    own = raw.uints(own_items)
    near_items = raw.uints(near.items)
    near_scores = raw.floats(near.scores)
    weights = raw.floats(row_weights)
    width: i64 = near.items.shape[1]
    cuts = np.zeros(len(own_items) + 1, np.int64)
    ends = raw.longs(cuts) + 1
    packed = Buffer()
    for at in range(len(own_items)):
        row = width * own[at]
        count = _filled(near_items + row, width)
        record = cython.cast(Uints, packed.room(8 + 8 * count))
        record[0] = count
        record[1] = raw.bits_of(weights[own[at]])
        memcpy(record + 2, near_items + row, 4 * count)
        memcpy(record + 2 + count, near_scores + row, 4 * count)
        packed.size += 8 + 8 * count
        ends[at] = packed.size
    return packed.view(), cuts


@cython.cfunc
def _pack_scored(items: Uints, scores: Floats, count: i64, target: Uints) -> i64:
    """The items that have a score, and then those scores. Say how many they are."""
    kept: i64 = 0
    for at in range(count):
        kept += scores[at] != 0
    place: i64 = 0
    for at in range(count):
        if scores[at] != 0:
            target[place] = items[at]
            target[kept + place] = raw.bits_of(scores[at])
            place += 1
    return kept


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _filled(items: Uints, width: i64) -> i64:
    while width and items[width - 1] == NO_ITEM:
        width -= 1
    return width


@cython.cfunc
def _floats_or_null(array: Any) -> Floats:
    if array is None:
        return cython.NULL
    return raw.floats(array)
