"""Chooses settings by how well they find a sample's held-out events."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from . import metrics
from .model import Array
from .settings import Settings
from .validation import SHAPING, TOP, Validation

_FEWEST_USERS = 100  # with fewer to test on, a choice would be noise
_MOST_EFFORT = 28_000_000  # a few seconds


def ladders(span: int) -> dict[str, list[Any]]:
    """The values to try for each setting, those that tend to matter most first."""
    timed: dict[str, list[Any]] = {
        "trend_power": [0.0, 0.5, 1.0, 1.5],
        "blend": [0.0, 0.25, 1.0, 3.0, 10.0, 30.0],
        "half_life": [span / (1 << n) for n in range(8, 1, -1)],
        "history_half_life": [span / 32, span / 8, span / 2, None],
    }
    return (timed if span else {"blend": timed["blend"]}) | {
        "sharpness": [1.0, 1.25, 1.5, 2.0],
        "source_power": [0.5, 0.75, 0.875, 1.0],
        "target_power": [0.0, 0.125, 0.25, 0.5],
        "user_power": [0.5, 1.0],
    }


def tune(
    validation: Validation, span: int, pinned: Mapping[str, Any]
) -> tuple[Settings, dict[str, Any]]:
    """Climb each setting's ladder in turn, for as long as a step helps by more than chance."""
    best = replace(Settings.usual(span), **pinned)
    if validation.users < _FEWEST_USERS:
        return best, {"skipped": f"only {validation.users} users to test on"}
    free = {name: values for name, values in ladders(span).items() if name not in pinned}
    if "half_life" in free:
        best = replace(best, half_life=max(free["half_life"], key=validation.baseline))
    trending = validation.baseline(best.half_life)
    if "blend" in free and trending > metrics.mean(validation.recall(best)):
        best = replace(best, blend=3.0)  # too far up its ladder to reach by small, sure steps
    for _ in range(3):
        before = best
        for name, ladder in free.items():
            if name not in SHAPING or validation.effort < _MOST_EFFORT:
                best = _climb(validation, best, name, ladder)
        if best == before:
            break
    return best, {
        "users": validation.users,
        "recall_at": TOP,
        "recall": round(metrics.mean(validation.recall(best)), 4),
        "popular": round(validation.baseline(None), 4),
        "trending": round(trending, 4) if span else None,
    }


def _climb(validation: Validation, start: Settings, name: str, ladder: list[Any]) -> Settings:
    place = ladder.index(getattr(start, name))
    for steps in (ladder[place + 1 :], ladder[:place][::-1]):
        best = start
        for value in steps:
            candidate = replace(start, **{name: value})
            if metrics.mean(validation.recall(candidate) - validation.recall(best)) <= 0:
                break
            best = candidate
        if best != start and _beyond_chance(validation.recall(best) - validation.recall(start)):
            return best
    return start


def _beyond_chance(gains: Array) -> bool:
    """Whether the mean gain exceeds its standard error."""
    gain = metrics.mean(gains)
    return gain > math.sqrt(metrics.mean((gains - gain) * (gains - gain)) / len(gains))
