"""What any settings score on held-out events."""

from functools import cache, lru_cache

import numpy as np

from . import metrics
from .histories import MAX_ITEMS, Histories
from .model import Array, Lists, Matrix, Scorer, Spread, sharpened
from .popularity import Popularity
from .settings import Settings
from .tastes import Tastes, mixed

TOP = 20
# A change to one of these means finding the neighbours anew, which is the costly step.
SHAPING = ("neighbours", "target_power", "user_power", "trend_power", "half_life")
_MOST_USERS, _USERS_AT_ONCE = 6_000, 500
MOST_NEIGHBOURS = 8_000_000  # that all folds hold, at 8 bytes each; it bounds the users to test on


class Fold:
    """Histories with some events held out. Its size depends on theirs, not on the catalogue's."""

    def __init__(self, histories: Histories, boost: Array, spread: Spread, sources: int) -> None:
        """At most `sources` items get their neighbours."""
        present, items = np.unique(histories.item, return_inverse=True)
        histories = histories._replace(item=items.astype(np.uint32))
        self.users = _with_few_items(metrics.testable(histories).between(0, _MOST_USERS), sources)
        self._spread, self._boost = spread, boost[present]
        self.effort, self.items = 0, len(present)
        self._matrix = Matrix(lambda: [histories], len(present))
        self._sources = np.unique(self.users.item[self.users.weight > 0])
        lengths = np.diff(histories.offsets).clip(max=MAX_ITEMS)
        self._pairs = int(lengths @ lengths)
        self._popularity = lru_cache(1)(lambda life: self._matrix.popularity(life, self._boost))
        self._by_taste = lru_cache(1)(self._find_by_taste)
        self._shapings: list[Settings] = []  # the last two, whose effort is not counted again
        self._near: tuple[Settings, Lists] | None = None
        self._sharpened: tuple[float, Lists, Array] | None = None

    def score(self, settings: Settings) -> tuple[Array, int]:
        """Each user's recall, and how many different items their lists have."""
        near, strengths = self._neighbours(settings)
        if settings.tastes:
            by_taste = self._by_taste(settings.tastes, near.items.shape[1])
            near = mixed(near, by_taste, settings.taste_weight, self._matrix.item_count)
        scorer = Scorer(near, strengths, self._popularity(settings.half_life), settings)

        def of_some(first: int) -> tuple[Array, Array]:
            users = self.users.between(first, first + _USERS_AT_ONCE)
            rows = np.searchsorted(self._sources[:-1], users.item).astype(np.uint32)
            lists = scorer.for_users(users, TOP, rows)
            return metrics.recall(lists, users), lists.items

        firsts = range(0, self.users.users, _USERS_AT_ONCE)
        recalls, items = zip(*self._spread(of_some, firsts), strict=True)
        return np.concatenate(recalls), len(np.unique(np.concatenate(items)))

    def baseline(self, half_life: float | None, own: bool) -> Array:
        scorer = Scorer.without_neighbours(self._popularity(half_life))
        rank = scorer.by_purchases if own else scorer.by_popularity
        return metrics.recall(rank(self.users, TOP), self.users)

    def _neighbours(self, settings: Settings) -> tuple[Lists, Array]:
        """A row for each source, and each item's strength."""
        shaping = Settings(**{name: getattr(settings, name) for name in SHAPING})
        if self._near is None or self._near[0] != shaping:
            self._near = self._sharpened = None  # first, so that two are never held
            self._near = shaping, self._find_neighbours(shaping)
        if self._sharpened is None or self._sharpened[0] != settings.sharpness:
            self._sharpened, found = None, self._near[1]
            scores, strengths = np.empty_like(found.scores), np.zeros(self._matrix.item_count)
            for first in range(0, len(scores), 1_000):
                rows = slice(first, first + 1_000)
                some = Lists(found.items[rows], found.scores[rows])
                (_, scores[rows]), strengths[self._sources[rows]] = sharpened(
                    some, settings.sharpness
                )
            self._sharpened = settings.sharpness, Lists(found.items, scores), strengths
        return self._sharpened[1:]

    def _find_by_taste(self, count: int, length: int) -> Lists:
        tastes, lists = (
            Tastes.of(self._matrix.parts, self._popularity(None), count),
            Lists.empty(len(self._sources), length),
        )

        def find(first: int) -> None:
            rows = slice(first, first + 1_000)
            lists.items[rows], lists.scores[rows] = tastes.neighbours(self._sources[rows], length)

        list(self._spread(find, range(0, len(self._sources), 1_000)))
        return lists

    def _find_neighbours(self, settings: Settings) -> Lists:
        if settings not in self._shapings:
            self.effort += len(self._sources) * settings.neighbours + self._pairs // 50
        self._shapings = [*(known for known in self._shapings if known != settings), settings][-2:]
        near = Lists.empty(len(self._sources), min(self._matrix.item_count, settings.neighbours))
        popularity: Popularity = self._popularity(settings.half_life)
        for own, lists in self._matrix.neighbours(
            self._sources, popularity, settings, self._spread
        ):
            rows = np.searchsorted(self._sources, own)
            near.items[rows], near.scores[rows] = lists
        return near


def _with_few_items(users: Histories, most: int) -> Histories:
    """As many of the first users as like no more than `most` items between them."""
    liked = np.flatnonzero(users.weight > 0)
    firsts = np.sort(liked[np.unique(users.item[liked], return_index=True)[1]])
    if len(firsts) <= most:
        return users
    return users.between(0, int(np.searchsorted(users.offsets, firsts[most], "right")) - 1)


class Validation:
    """Several folds as one: each user's recall, fold after fold."""

    def __init__(self, folds: list[Fold]) -> None:
        self._folds = [fold for fold in folds if fold.users.users]
        self.users = max(fold.users.users for fold in folds)
        self.items = max(fold.items for fold in folds)
        self._scores = cache(lambda settings: [fold.score(settings) for fold in self._folds])

    def recall(self, settings: Settings) -> Array:
        return np.concatenate([recall for recall, _ in self._scores(settings)])

    def by_fold(self, settings: Settings) -> list[float]:
        return [metrics.mean(recall) for recall, _ in self._scores(settings)]

    def variety(self, settings: Settings) -> int:
        return sum(items for _, items in self._scores(settings))

    @property
    def effort(self) -> int:
        """The work spent on finding neighbours. Unlike a clock, it reads the same everywhere."""
        return sum(fold.effort for fold in self._folds)

    def baseline(self, half_life: float | None, own: bool = False) -> float:
        return metrics.mean(np.concatenate([fold.baseline(half_life, own) for fold in self._folds]))
