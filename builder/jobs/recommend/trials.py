"""What any settings score on held-out events."""

from functools import cache, lru_cache

import numpy as np

from . import metrics
from .histories import MAX_ITEMS, Histories
from .model import Array, Lists, Matrix, Scorer, Spread, sharpened
from .popularity import Popularity
from .settings import Settings

TOP = 20
# A change to one of these means finding the neighbours anew, which is the costly step.
SHAPING = ("neighbours", "target_power", "user_power", "trend_power", "half_life")
_MOST_USERS, _USERS_AT_ONCE = 6_000, 500


class Fold:
    """Histories with some events held out."""

    def __init__(self, histories: Histories, on_sale: Array, spread: Spread) -> None:
        self.users = metrics.testable(histories).between(0, _MOST_USERS)
        self._spread = spread
        self.effort = 0
        self._matrix = Matrix(lambda: [histories], len(on_sale))
        self._sources = np.unique(self.users.item[self.users.weight > 0])
        lengths = np.diff(histories.offsets).clip(max=MAX_ITEMS)
        self._pairs = int(lengths @ lengths)
        self._popularity = cache(lambda half_life: self._matrix.popularity(half_life, on_sale))
        self._neighbours = lru_cache(2)(self._find_neighbours)
        self._sharpened = lru_cache(1)(lambda shaping, by: sharpened(self._neighbours(shaping), by))

    def recall(self, settings: Settings) -> Array:
        shaping = Settings(**{name: getattr(settings, name) for name in SHAPING})
        near, totals = self._sharpened(shaping, settings.sharpness)
        scorer = Scorer(near, totals, self._popularity(settings.half_life), settings)

        def of_some(first: int) -> Array:
            users = self.users.between(first, first + _USERS_AT_ONCE)
            return metrics.recall(scorer.for_users(users, TOP), users)

        firsts = range(0, self.users.users, _USERS_AT_ONCE)
        return np.concatenate(list(self._spread(of_some, firsts)))

    def baseline(self, half_life: float | None) -> Array:
        scorer = Scorer.without_neighbours(self._popularity(half_life))
        return metrics.recall(scorer.by_popularity(self.users, TOP), self.users)

    def _find_neighbours(self, settings: Settings) -> Lists:
        self.effort += len(self._sources) * settings.neighbours + self._pairs // 50
        items = self._matrix.item_count
        near = Lists.empty(items, min(items, settings.neighbours))
        popularity: Popularity = self._popularity(settings.half_life)
        for own, lists in self._matrix.neighbours(
            self._sources, popularity, settings, self._spread
        ):
            near.items[own], near.scores[own] = lists
        return near


class Trial:
    """Several folds as one: each user's recall, fold after fold."""

    def __init__(self, folds: list[Fold]) -> None:
        self._folds = [fold for fold in folds if fold.users.users]
        self.users = max(fold.users.users for fold in folds)
        self.recall = cache(
            lambda settings: np.concatenate([f.recall(settings) for f in self._folds])
        )

    @property
    def effort(self) -> int:
        """The work spent on finding neighbours. Unlike a clock, it reads the same everywhere."""
        return sum(fold.effort for fold in self._folds)

    def baseline(self, half_life: float | None) -> float:
        return metrics.mean(np.concatenate([fold.baseline(half_life) for fold in self._folds]))
