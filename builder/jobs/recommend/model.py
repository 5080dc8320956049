"""The item-item model, on arrays. Tuning calls this on a sample; a build, a block at a time."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .arithmetic import halved, power
from .histories import MAX_ITEMS, Histories
from .kernels import sparse
from .kernels.lists import rank
from .popularity import Popularity
from .settings import Settings

type Array = NDArray[Any]
type Allocate = Callable[[tuple[int, ...], Any], Array]
type Spread = Callable[..., Iterator[Any]]  # `map`, or a thread pool's
_SCORES_AT_ONCE = 1 << 18
_MOST_SOURCES = 300  # of a history, the weightiest that are scored. It bounds a request's time
_LITTLE_SUPPORT = 20  # an item's summed weights: four purchases
LEAST = np.float32(1e-15)  # of a weight or a score, so that no product of two is 0


class Lists(NamedTuple):
    """A ranked list a row. Short ones end in `sparse.NONE`."""

    items: Array
    scores: Array

    @classmethod
    def empty(cls, rows: int, length: int) -> Lists:
        return cls(np.full((rows, length), sparse.NONE), np.zeros((rows, length), np.float32))


class Matrix:
    """Users by items, with the rows that show liking. `parts` gives them anew on each call."""

    def __init__(
        self, parts: Callable[[], Iterable[Histories]], items: int, allocate: Allocate = np.zeros
    ) -> None:
        self.parts, self._allocate = parts, allocate
        self.item_count = items

    def popularity(self, half_life: float | None, boost: Array) -> Popularity:
        overall, recent = np.zeros(self.item_count), np.zeros(self.item_count)
        self._likes, self._users = np.zeros(self.item_count, np.int64), 0
        for part in self.parts():
            fading = halved(part.age, half_life)
            sparse.add_up(part, fading, self._likes, overall, recent)
            self._users += part.users
        return Popularity(overall, recent, boost * (overall > 0))

    def neighbours(
        self, own: Array, popularity: Popularity, settings: Settings, spread: Spread = map
    ) -> Iterator[tuple[Array, Lists]]:
        """The neighbours of the items `own`, in blocks."""
        links = Links(*self.to_users(settings, own), *self.to_items(popularity, settings))
        return links.neighbours(own, np.arange(len(own)), self.item_count, settings, spread)

    def to_users(self, settings: Settings, own: Array) -> tuple[Array, Array]:
        """A row for each item of `own`, of the users who like it: where each starts, and all."""
        rows = np.full(self.item_count, sparse.NONE)
        rows[own] = np.arange(len(own))
        starts = np.append(0, np.cumsum(self._likes[own]))
        links, ends, users = self._allocate((int(starts[-1]),), sparse.LINK), starts[:-1].copy(), 0
        by_length = power(np.arange(1, MAX_ITEMS + 1, dtype=np.float32), -settings.user_power)
        for part in self.parts():
            sparse.link_users(part, users, by_length, rows, ends, links)
            users += part.users
        return starts, links

    def to_items(self, popularity: Popularity, settings: Settings) -> tuple[Array, Array]:
        """The same for each user, of the items that they like."""
        offsets = self._allocate((self._users + 1,), np.int64)
        links, users = self._allocate((int(self._likes.sum()),), sparse.LINK), 0
        scale = popularity.lift(settings) * popularity.discount(settings.target_power)
        scale = (scale * (popularity.boost > 0)).astype(np.float32)
        for part in self.parts():
            sparse.link_items(part, scale, offsets[users:], links)
            users += part.users
        return offsets, links


class Links(NamedTuple):
    """The matrix both ways: each item's users, and each user's items."""

    starts: Array
    to_users: Array
    offsets: Array
    to_items: Array

    def neighbours(
        self, own: Array, rows: Array, item_count: int, settings: Settings, spread: Spread = map
    ) -> Iterator[tuple[Array, Lists]]:
        """In blocks, for the items `own` at these rows. An item's do not depend on its block."""
        length = max(1, min(settings.neighbours, item_count))
        step = max(1, _SCORES_AT_ONCE // length)

        def find(first: int) -> tuple[Array, Lists]:
            block, at = own[first : first + step], rows[first : first + step].astype(np.int64)
            lists = Lists.empty(len(block), length)
            sparse.neighbours(block, at, self, item_count, lists)
            return block, lists

        return spread(find, range(0, len(own), step))


def sharpened(near: Lists, sharpness: float) -> tuple[Lists, Array]:
    """Neighbours' scores, with each row's best as 1, and the square of what that stands for."""
    best = np.maximum(near.scores[:, :1], LEAST)
    scores = np.maximum(power(near.scores / best, sharpness), LEAST)
    strength = power(best[:, 0].astype(np.float64), sharpness) / sparse.row_totals(scores)
    return Lists(near.items, scores), strength * (near.items[:, 0] != sparse.NONE)


class Ranked(NamedTuple):
    ranks: Array  # a row for each list; see `store/model/ranks.py`
    padding: Array  # how many of each list's entries have nothing but popularity

    @property
    def items(self) -> Array:
        """Short lists end in `sparse.NONE`."""
        return ~self.ranks.astype(np.uint32)


class Recipe(NamedTuple):
    """What goes into some histories' lists."""

    # For each row of the histories.
    sources: Array  # its row among the neighbours
    weights: Array
    purchases: Array | None
    # For each item.
    prior: Array
    likeness: Array | None
    groups: Array | None

    ranking: Array
    blend: float
    repeat: float


class Scorer:
    def __init__(
        self,
        near: Lists,
        strengths: Array,
        popularity: Popularity,
        settings: Settings,
        groups: Array | None = None,
    ) -> None:
        self.near, self.popularity, self._settings = near, popularity, settings
        self._groups = groups
        discount = popularity.discount(settings.source_power * settings.sharpness)
        self.source_weight = np.sqrt(discount * strengths).clip(1e-9).astype(np.float32)

    @classmethod
    def without_neighbours(cls, popularity: Popularity) -> Scorer:
        items = len(popularity.overall)
        return cls(Lists.empty(items, 1), np.zeros(items), popularity, Settings())

    @cached_property
    def likeness(self) -> Array:
        """Makes neighbours similar items, which are no mere fashions, bestsellers or flukes."""
        settings, popularity = self._settings, self.popularity
        support = popularity.overall / (popularity.overall + _LITTLE_SUPPORT)
        factor = support * popularity.discount(max(0, 0.5 - settings.target_power))
        factor /= popularity.lift(settings) * factor.max(initial=1e-9)
        return np.asarray(power(factor, settings.sharpness).clip(1e-12, 1e6), np.float32)

    def weights(self, histories: Histories) -> Array:
        """Of each row as a source."""
        starts = histories.offsets[:-1]
        ages = histories.age - histories.each_row(np.minimum.reduceat(histories.age, starts))
        own = histories.weight * halved(ages, self._settings.history_half_life)
        weights = np.maximum(own * self.source_weight.take(histories.item), LEAST) * (own > 0)
        for user in np.flatnonzero(np.diff(histories.offsets) > _MOST_SOURCES):
            rows = weights[histories.offsets[user] : histories.offsets[user + 1]]
            rows[np.argsort(-rows, kind="stable")[_MOST_SOURCES:]] = 0
        return np.asarray(weights)

    def purchases(self, histories: Histories) -> Array:
        return np.asarray(histories.bought * self._season.take(histories.item))

    @cached_property
    def _season(self) -> Array:
        """What has gone out of fashion is not bought again."""
        lift = power(self.popularity.lift(self._settings), 0.5)
        return np.asarray(self.popularity.boost * lift.clip(0.01, 100), np.float32)

    def for_users(self, histories: Histories, top: int, sources: Array | None = None) -> Ranked:
        blend, repeat = self._settings.blend, self._settings.repeat
        return self._ranked(histories, self.weights(histories), top, blend, repeat, sources)

    def for_items(self, alone: Histories, top: int) -> Ranked:
        """In each history, one item has a weight of 1."""
        return self._ranked(alone, alone.weight, top, likeness=self.likeness)

    def for_baskets(self, baskets: Histories, top: int) -> Ranked:
        return self._ranked(baskets, baskets.weight * self.source_weight[baskets.item], top)

    def by_popularity(self, histories: Histories, top: int) -> Ranked:
        return self._ranked(histories, np.zeros_like(histories.weight), top, blend=1)

    def by_purchases(self, histories: Histories, top: int) -> Ranked:
        return self._ranked(histories, np.zeros_like(histories.weight), top, repeat=1)

    def _ranked(
        self,
        histories: Histories,
        weights: Array,
        top: int,
        blend: float = 0,
        repeat: float = 0,
        sources: Array | None = None,
        likeness: Array | None = None,
    ) -> Ranked:
        """`sources` are the histories' rows in `near`, if those are not their items."""
        prior, ranking = self.popularity.ranking
        recipe = Recipe(
            sources=histories.item if sources is None else sources,
            weights=weights,
            purchases=self.purchases(histories) if repeat else None,
            prior=prior,
            likeness=likeness,
            groups=self._groups,
            ranking=ranking,
            blend=blend,
            repeat=repeat,
        )
        users = histories.users
        lists = Ranked(np.zeros((users, top), np.int64), np.zeros(users, np.int64))
        rank(histories, self.near, recipe, lists)
        return lists
