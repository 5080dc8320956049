"""Chooses settings by how well they find a sample's held-out events."""

from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any

from . import metrics
from .model import Array
from .settings import Settings, steady
from .validation import SHAPING, TOP, Validation

_MOST_EFFORT = 40_000_000  # a few seconds
_TOWARDS_VARIETY = {"blend": -1, "trend_power": -1, "target_power": 1}


def ladders(span: int, has_repeats: bool) -> dict[str, list[Any]]:
    """The values to try for each setting, those that tend to matter most first."""
    whole = steady(span)
    timed: dict[str, list[Any]] = {
        "trend_power": [0.0, 0.5, 1.0, 1.5],
        "blend": [0.0, 0.25, 1.0, 3.0, 10.0, 30.0],
        "half_life": [whole / (1 << n) for n in range(8, 1, -1)],
        "history_half_life": [whole / 32, whole / 8, whole / 2, None],
    }
    return (
        ({"repeat": [0.0, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 64.0]} if has_repeats else {})
        | (timed if span else {"blend": timed["blend"]})
        | {
            "sharpness": [1.0, 1.25, 1.5, 2.0, 3.0],
            "source_power": [0.5, 0.75, 0.875, 1.0],
            "target_power": [0.0, 0.125, 0.25, 0.375, 0.5],
            "user_power": [0.5, 1.0],
        }
    )


def tune(
    validation: Validation,
    start: Settings,
    is_live: bool,
    span: int,
    has_repeats: bool,
    pinned: Collection[str],
) -> tuple[Settings, dict[str, Any]]:
    """Climb each setting's ladder in turn, for as long as a step helps by more than chance.

    Live settings are left only for a clear gain, as any change moves idle users' lists.
    """
    free = {n: steps for n, steps in ladders(span, has_repeats).items() if n not in pinned}
    best, recall = start, validation.recall
    if "half_life" in free and not is_live:
        best = replace(best, half_life=max(free["half_life"], key=validation.baseline))
    trending = validation.baseline(best.half_life)
    if "blend" in free and trending > metrics.mean(recall(best)):
        # That is too far up its ladder to reach by small, sure steps.
        best = replace(best, blend=max(3.0, best.blend))
    for _ in range(3):
        before = best
        for name, ladder in free.items():
            if name not in SHAPING or validation.effort < _MOST_EFFORT:
                best = _climb(validation, best, name, ladder)
        if best == before:
            break
    best = _more_varied(validation, best, free)
    gains = recall(best) - recall(start)
    is_clear = _beyond_chance(gains, 3) and metrics.mean(gains) > 0.05 * metrics.mean(recall(start))
    best = start if is_live and not is_clear else best
    baselines = {"popular": validation.baseline(None)}
    if span:
        baselines["trending"] = validation.baseline(best.half_life)
    if has_repeats:
        baselines["own purchases"] = validation.baseline(best.half_life, own=True)
    return best, {
        "users": validation.users,
        "recall_at": TOP,
        "recall": round(metrics.mean(recall(best)), 4),
        "baselines": {name: round(value, 4) for name, value in baselines.items()},
        "chosen": asdict(best),
    }


def _climb(validation: Validation, start: Settings, name: str, ladder: list[Any]) -> Settings:
    recall = validation.recall
    for direction in (1, -1):
        best = start
        for value in _steps(ladder, getattr(start, name), direction):
            candidate = replace(start, **{name: value})
            if metrics.mean(recall(candidate) - recall(best)) <= 0:
                break
            best = candidate
        if best != start and _beyond_chance(recall(best) - recall(start)):
            return best
    return start


def _more_varied(validation: Validation, best: Settings, free: dict[str, list[Any]]) -> Settings:
    """The settings with the most different items, of those that can't be told from the best."""
    varied = best
    for name, direction in _TOWARDS_VARIETY.items():
        for value in _steps(free.get(name, []), getattr(best, name), direction):
            candidate = replace(varied, **{name: value})
            if (
                (name in SHAPING and validation.effort > _MOST_EFFORT)
                or _beyond_chance(validation.recall(best) - validation.recall(candidate), 0.5)
                or validation.variety(candidate) <= validation.variety(varied)
            ):
                break
            varied = candidate
    return varied


def _steps(ladder: list[Any], start: float | None, direction: int) -> list[Any]:
    """The values above or below one that need not be on the ladder. None is for ever."""

    def height(value: float | None) -> float:
        return direction * (1e300 if value is None else value)

    return [value for value in ladder[::direction] if height(value) > height(start)]


def _beyond_chance(gains: Array, errors: float = 1) -> bool:
    return metrics.mean(gains) > errors * metrics.standard_error(gains)
