"""The item-item model, on arrays. Tuning calls this on a sample; a build, a block at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import kernels
from .arithmetic import halved, power
from .histories import MAX_ITEMS, Histories
from .popularity import Popularity
from .settings import Settings

Array = NDArray[Any]
Allocate = Callable[[tuple[int, ...], Any], Array]
_SCORES_AT_ONCE = 1 << 19
# Even with no blend, this much popularity orders the items that pad a short list.
_LEAST_BLEND = 1e-6


class Lists(NamedTuple):
    """A ranked list a row. Short ones end in `kernels.NONE`."""

    items: Array
    scores: Array

    @classmethod
    def empty(cls, rows: int, length: int) -> "Lists":
        return cls(np.full((rows, length), kernels.NONE), np.zeros((rows, length), np.float32))


class Matrix:
    """Users by items, with the rows that show liking."""

    def __init__(
        self, parts: Iterable[Histories], most_rows: int, items: int, allocate: Allocate = np.zeros
    ) -> None:
        self._allocate = allocate
        self.item_count = items
        offsets = allocate((most_rows + 1,), np.int64)
        item, weight, age = (allocate((most_rows,), t) for t in (np.uint32, np.float32, np.float32))
        users = rows = 0
        for part in parts:
            liked = part.weight > 0
            offsets[users + 1 : users + 1 + part.users] = rows + np.cumsum(part.each_user(liked))
            users += part.users
            start, rows = rows, int(offsets[users])
            item[start:rows], weight[start:rows] = part.item[liked], part.weight[liked]
            age[start:rows] = part.age[liked]
        self.offsets, self.item = offsets[: users + 1], item[:rows]
        self.weight, self.age = weight[:rows], age[:rows]

    def popularity(self, half_life: float | None, on_sale: Array) -> Popularity:
        overall, recent = np.zeros(self.item_count), np.zeros(self.item_count)
        for start in range(0, len(self.item), _SCORES_AT_ONCE):
            rows = slice(start, start + _SCORES_AT_ONCE)
            weights = self.weight[rows].astype(np.float64)
            np.add.at(overall, self.item[rows], weights)
            np.add.at(recent, self.item[rows], weights * halved(self.age[rows], half_life))
        return Popularity(overall, recent, on_sale & (overall > 0))

    def neighbours(
        self, own: Array, popularity: Popularity, settings: Settings
    ) -> Iterator[tuple[Array, Lists]]:
        """The neighbours of the items `own`, in blocks. An item's do not depend on its block."""
        rows = np.full(self.item_count, kernels.NONE)
        rows[own] = np.arange(len(own))
        starts = np.append(0, np.cumsum(kernels.count(self.item, self.item_count)[own]))
        users, values = (self._allocate((int(starts[-1]),), t) for t in (np.uint32, np.float32))
        by_length = power(np.arange(1, MAX_ITEMS + 1, dtype=np.float32), -settings.user_power)
        by_user = self.offsets, self.item, self.weight
        kernels.transpose(*by_user, by_length, rows, starts[:-1].copy(), users, values)
        scale = popularity.lift(settings) * popularity.discount(settings.target_power)
        scale = (scale * popularity.eligible).astype(np.float32)
        length = max(1, min(settings.neighbours, self.item_count))
        step = max(1, _SCORES_AT_ONCE // length)
        for first in range(0, len(own), step):
            block = own[first : first + step]
            lists = Lists.empty(len(block), length)
            kernels.neighbours(block, starts[first:], users, values, *by_user, scale, *lists)
            yield block, lists


def sharpened(near: Lists, own: Array, popularity: Popularity, settings: Settings) -> Lists:
    """Neighbours' scores as they are summed: sharpened, then scaled row by row."""
    discount = popularity.discount(settings.source_power, own).astype(np.float32)
    scores = power(near.scores * discount[:, None], settings.sharpness)
    totals = np.cumsum(scores, axis=1)[:, -1:]  # unlike `sum`, this adds in one order everywhere
    return Lists(near.items, scores / np.sqrt(np.maximum(totals, np.float32(1e-30))))


class Scorer:
    def __init__(self, near: Lists, popularity: Popularity, settings: Settings) -> None:
        self._near, self._popularity, self._settings = near, popularity, settings

    def for_users(self, histories: Histories, top: int) -> Lists:
        youngest = np.minimum.reduceat(histories.age, histories.offsets[:-1])
        fading = halved(
            histories.age - histories.each_row(youngest), self._settings.history_half_life
        )
        boost = np.ones(len(self._near.items), np.float32)
        return self._ranked(histories, histories.weight * fading, boost, self._settings.blend, top)

    def for_items(self, items: Array, top: int) -> Lists:
        """Similar items are a matter of likeness, so fashion is taken out again."""
        ones = np.ones(len(items), np.float32)
        alone = Histories(np.arange(len(items) + 1), items, ones, ones, ones > 0, ones < 0)
        boost = (1 / self._popularity.lift(self._settings)).astype(np.float32)
        return self._ranked(alone, ones, power(boost, self._settings.sharpness), 0, top)

    def for_strangers(self, top: int) -> Lists:
        share, ranking = self._popularity.ranking
        return Lists(ranking[None, :top].copy(), share[ranking[None, :top]])

    def by_popularity(self, histories: Histories, top: int) -> Lists:
        nothing = np.zeros(len(self._near.items), np.float32)
        return self._ranked(histories, np.zeros_like(histories.weight), nothing, 1, top)

    def _ranked(
        self, histories: Histories, weights: Array, boost: Array, blend: float, top: int
    ) -> Lists:
        lists = Lists.empty(histories.users, top)
        share, ranking = self._popularity.ranking
        prior = share * np.float32(max(blend, _LEAST_BLEND))
        near = [_read_only(array) for array in self._near]
        rows = histories.offsets, histories.item, weights, histories.barred
        kernels.recommend(*rows, *near, boost, prior, ranking, *lists)
        return lists


def _read_only(array: Array) -> Array:
    """Mapped neighbours are read-only. With all alike, Numba compiles the kernel only once."""
    view = array.view()
    view.flags.writeable = False
    return view
