"""Chooses settings by how well they find a sample's held-out events."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from . import metrics
from .arithmetic import halved
from .histories import MAX_ITEMS, Histories
from .model import Array, Lists, Matrix, Scorer, sharpened
from .popularity import Popularity
from .settings import Settings

FEWEST_USERS = 100  # with fewer to test on, a choice would be noise
TOP = 20
_MOST_USERS = 6_000
# Finding neighbours anew is the costly step. This much of it takes a few seconds; a count, unlike
# a clock, gives the same choice on every machine.
_MOST_EFFORT = 40_000_000
_SHAPING = ("neighbours", "target_power", "user_power", "trend_power", "half_life")


def ladders(span: int) -> dict[str, list[Any]]:
    """The values to try for each setting, those that tend to matter most first."""
    timed = {
        "trend_power": [0.0, 0.5, 1.0, 1.5],
        "blend": [0.0, 0.25, 1.0, 3.0, 10.0, 30.0],
        "history_half_life": [span / 32, span / 8, span / 2, None],
    }
    return (timed if span else {"blend": timed["blend"]}) | {
        "sharpness": [1.0, 1.25, 1.5, 2.0],
        "source_power": [0.5, 0.75, 0.875, 1.0],
        "target_power": [0.0, 0.125, 0.25, 0.5],
        "user_power": [0.5, 1.0],
    }


class Trial:
    """A sample's histories, and what any settings score on them."""

    def __init__(self, histories: Histories, item_count: int, on_sale: Array) -> None:
        self.histories = histories
        self.matrix = Matrix(lambda: [histories], item_count)
        testable = metrics.testable(histories)
        self.users = testable.of_users(np.arange(testable.users) < _MOST_USERS)
        self.sources = np.unique(self.users.item[self.users.weight > 0])
        lengths = np.diff(histories.offsets).clip(max=MAX_ITEMS)
        self._pairs = int(lengths @ lengths)
        self.effort = 0
        self.popularity = cache(lambda half_life: self.matrix.popularity(half_life, on_sale))
        self.neighbours = lru_cache(2)(self._neighbours)
        self.sharpened = lru_cache(2)(lambda shaping, by: sharpened(self.neighbours(shaping), by))
        self.recall = cache(self._recall)

    def baseline(self, half_life: float | None) -> float:
        lists = Scorer.without_neighbours(self.popularity(half_life)).by_popularity(self.users, TOP)
        return metrics.mean(metrics.recall(lists, self.users))

    def _recall(self, settings: Settings) -> Array:
        shaping = Settings(**{name: getattr(settings, name) for name in _SHAPING})
        near, totals = self.sharpened(shaping, settings.sharpness)
        scorer = Scorer(near, totals, self.popularity(settings.half_life), settings)
        return metrics.recall(scorer.for_users(self.users, TOP), self.users)

    def _neighbours(self, settings: Settings) -> Lists:
        self.effort += len(self.sources) * settings.neighbours + self._pairs // 20
        items = self.matrix.item_count
        near = Lists.empty(items, min(items, settings.neighbours))
        popularity: Popularity = self.popularity(settings.half_life)
        for own, lists in self.matrix.neighbours(self.sources, popularity, settings):
            near.items[own], near.scores[own] = lists
        return near


def tune(trial: Trial, span: int, pinned: Mapping[str, Any]) -> tuple[Settings, dict[str, Any]]:
    """Climb each setting's ladder in turn, for as long as a step helps by more than chance."""
    best = replace(Settings.usual(span), **pinned)
    if trial.users.users < FEWEST_USERS:
        return best, {"skipped": f"only {trial.users.users} users to test on"}
    free = {name: values for name, values in ladders(span).items() if name not in pinned}
    if span and "half_life" not in pinned:
        best = replace(best, half_life=_best_half_life(trial, span))
    trending = trial.baseline(best.half_life)
    if "blend" in free and trending > metrics.mean(trial.recall(best)):
        best = replace(best, blend=3.0)  # too far up its ladder to reach by small, sure steps
    for _ in range(3):
        before = best
        for name, ladder in free.items():
            if name not in _SHAPING or trial.effort < _MOST_EFFORT:
                best = _climb(trial, best, name, ladder)
        if best == before:
            break
    return best, {
        "users": trial.users.users,
        "recall_at": TOP,
        "recall": round(metrics.mean(trial.recall(best)), 4),
        "popular": round(trial.baseline(None), 4),
        "trending": round(trending, 4) if span else None,
    }


def _best_half_life(trial: Trial, span: int) -> float:
    """The one whose recent popularity best foretold what came next, at ten moments of the log.

    One moment would not do: what was in fashion then is a single observation, however many users.
    """
    histories, matrix = trial.histories, trial.matrix
    order = np.argsort(histories.age, kind="stable")
    order = order[histories.weight[order] > 0]
    items, ages = histories.item[order], histories.age[order]
    step = max(1, len(items) // 20)

    def foresight(half_life: float) -> float:
        cosines = []
        for moment in range(step, min(11 * step, len(items)), step):
            fading = halved(ages[moment:] - ages[moment], half_life)
            foretold = np.bincount(items[moment:], fading, matrix.item_count)
            actual = np.bincount(items[moment - step : moment], minlength=matrix.item_count)
            cosines.append(
                _dot(foretold, actual) / math.sqrt(_dot(foretold, foretold) * _dot(actual, actual))
            )
        return math.fsum(cosines)

    return max((span / 2**n for n in range(8, 1, -1)), key=foresight)


def _dot(first: Array, second: Array) -> float:
    return float(np.cumsum(first * second)[-1])  # unlike `np.dot`, in one order everywhere


def _climb(trial: Trial, start: Settings, name: str, ladder: list[Any]) -> Settings:
    place = ladder.index(getattr(start, name))
    for steps in (ladder[place + 1 :], ladder[:place][::-1]):
        best = start
        for value in steps:
            candidate = replace(start, **{name: value})
            if metrics.mean(trial.recall(candidate) - trial.recall(best)) <= 0:
                break
            best = candidate
        if best != start and _beyond_chance(trial.recall(best) - trial.recall(start)):
            return best
    return start


def _beyond_chance(gains: Array) -> bool:
    """Whether the mean gain exceeds its standard error."""
    gain = metrics.mean(gains)
    return gain > math.sqrt(metrics.mean((gains - gain) * (gains - gain)) / len(gains))
