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
Spread = Callable[..., Iterator[Any]]  # `map`, or a thread pool's
_SCORES_AT_ONCE = 1 << 18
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
    """Users by items, with the rows that show liking. `parts` gives them anew on each call."""

    def __init__(
        self, parts: Callable[[], Iterable[Histories]], items: int, allocate: Allocate = np.zeros
    ) -> None:
        self._parts, self._allocate = parts, allocate
        self.item_count = items

    def popularity(self, half_life: float | None, on_sale: Array) -> Popularity:
        overall, recent = np.zeros(self.item_count), np.zeros(self.item_count)
        self._likes, self._users = np.zeros(self.item_count, np.int64), 0
        for part in self._parts():
            fading = halved(part.age, half_life)
            kernels.add_up(part.item, part.weight, fading, self._likes, overall, recent)
            self._users += part.users
        return Popularity(overall, recent, on_sale & (overall > 0))

    def neighbours(
        self, own: Array, popularity: Popularity, settings: Settings, spread: Spread = map
    ) -> Iterator[tuple[Array, Lists]]:
        """The neighbours of the items `own`, in blocks. An item's do not depend on its block."""
        rows = np.full(self.item_count, kernels.NONE)
        rows[own] = np.arange(len(own))
        starts = np.append(0, np.cumsum(self._likes[own]))
        offsets = self._allocate((self._users + 1,), np.int64)
        to_items = self._allocate((int(self._likes.sum()),), kernels.LINK)
        to_users = self._allocate((int(starts[-1]),), kernels.LINK)
        by_length = power(np.arange(1, MAX_ITEMS + 1, dtype=np.float32), -settings.user_power)
        scale = popularity.lift(settings) * popularity.discount(settings.target_power)
        scales = by_length, (scale * popularity.eligible).astype(np.float32)
        links, ends, users = (to_users, offsets, to_items), starts[:-1].copy(), 0
        for part in self._parts():
            kernels.link(users, part.offsets, part.item, part.weight, *scales, rows, ends, *links)
            users += part.users
        length = max(1, min(settings.neighbours, self.item_count))
        step = max(1, _SCORES_AT_ONCE // length)

        def find(first: int) -> tuple[Array, Lists]:
            block = own[first : first + step]
            lists = Lists.empty(len(block), length)
            kernels.neighbours(block, starts[first:], *links, self.item_count, *lists)
            return block, lists

        return spread(find, range(0, len(own), step))


def sharpened(near: Lists, sharpness: float) -> tuple[Lists, Array]:
    """Neighbours' scores as they are summed, and each row's total."""
    scores = power(near.scores, sharpness)
    return Lists(near.items, scores), kernels.row_totals(scores)


class Scorer:
    def __init__(
        self, near: Lists, totals: Array, popularity: Popularity, settings: Settings
    ) -> None:
        self._near, self._popularity, self._settings = near, popularity, settings
        discount = popularity.discount(settings.source_power * settings.sharpness)
        self._source_weight = np.sqrt(discount / np.maximum(totals, 1e-12)).astype(np.float32)

    @classmethod
    def without_neighbours(cls, popularity: Popularity) -> "Scorer":
        items = len(popularity.overall)
        return cls(Lists.empty(items, 1), np.zeros(items), popularity, Settings())

    def for_users(self, histories: Histories, top: int, sources: Array | None = None) -> Lists:
        youngest = np.minimum.reduceat(histories.age, histories.offsets[:-1])
        fading = halved(
            histories.age - histories.each_row(youngest), self._settings.history_half_life
        )
        weights = histories.weight * fading * self._source_weight[histories.item]
        return self._ranked(histories, weights, self._near, self._settings.blend, top, sources)

    def for_items(self, items: Array, top: int) -> Lists:
        """Similar items are a matter of likeness, so fashion is taken out again."""
        ones = np.ones(len(items), np.float32)
        alone = Histories(np.arange(len(items) + 1), items, ones, ones, ones > 0, ones < 0)
        lift = power(self._popularity.lift(self._settings), self._settings.sharpness)
        near = self._near.items[items]
        likeness = self._near.scores[items] / lift.astype(np.float32).take(near, mode="clip")
        rows = np.arange(len(items), dtype=np.uint32)
        return self._ranked(alone, ones, Lists(near, likeness), 0, top, rows)

    def for_strangers(self, top: int) -> Lists:
        share, ranking = self._popularity.ranking
        lists, best = Lists.empty(1, top), ranking[:top]
        lists.items[0, : len(best)], lists.scores[0, : len(best)] = best, share[best]
        return lists

    def by_popularity(self, histories: Histories, top: int) -> Lists:
        return self._ranked(histories, np.zeros_like(histories.weight), self._near, 1, top)

    def _ranked(
        self,
        histories: Histories,
        weights: Array,
        near: Lists,
        blend: float,
        top: int,
        sources: Array | None = None,
    ) -> Lists:
        """`sources` are the histories' rows in `near`, if those are not their items."""
        lists = Lists.empty(histories.users, top)
        share, ranking = self._popularity.ranking
        prior = share * np.float32(max(blend, _LEAST_BLEND))
        sources = histories.item if sources is None else sources
        rows = histories.offsets, histories.item, sources, weights, histories.barred
        kernels.recommend(
            *rows, _read_only(near.items), _read_only(near.scores), prior, ranking, *lists
        )
        return lists


def _read_only(array: Array) -> Array:
    """Mapped neighbours are read-only. With all alike, Numba compiles the kernel only once."""
    view = array.view()
    view.flags.writeable = False
    return view
