"""Chooses settings by how well they find a sample's held-out events."""

from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from . import metrics
from .model import Array
from .settings import Settings, steady
from .validation import SHAPING, TOP, Validation

_MOST_EFFORT = 40_000_000  # a few seconds
_MANY_ITEMS = 10_000
_MANY_USERS = 3_000  # with so many, one step's gain is seldom noise
_SHARPNESS: list[Any] = [1.0, 1.25, 1.5, 2.0, 3.0]
_TASTES: list[Any] = [16, 32, 64, 128]
_TOWARDS_VARIETY = {"blend": -1, "trend_power": -1, "target_power": 1}


def ladders(span: int, has_repeats: bool) -> dict[str, list[Any]]:
    """The values to try for each setting, those that tend to matter most first."""
    whole = steady(span)
    timed: dict[str, list[Any]] = {
        "trend_power": [0.0, 0.5, 1.0, 1.5],
        "blend": [0.0, 0.25, 1.0, 3.0, 10.0, 30.0],
        "half_life": [whole * m / (1 << n) for n in range(8, 2, -1) for m in (1, 1.25, 1.5)],
        "history_half_life": [whole / 32, whole / 8, whole / 2, None],
    }
    return (
        ({"repeat": [0.0, 0.5, 1.0, 2.0, 3.0, 5.0, 10.0, 30.0]} if has_repeats else {})
        | (timed if span else {"blend": timed["blend"]})
        | {
            "sharpness": _SHARPNESS,
            "source_power": [0.5, 0.75, 0.875, 1.0],
            "target_power": [0.0, 0.125, 0.25, 0.375, 0.5],
            "user_power": [0.5, 1.0],
        }
    )


class Brief(NamedTuple):
    """What tuning is given."""

    start: Settings
    is_live: bool  # whether those settings are
    pinned: Collection[str]
    least_recall: float | None  # with which they stay, and no others are tried


def tune(
    validation: Validation, brief: Brief, span: int, has_repeats: bool
) -> tuple[Settings, dict[str, Any]]:
    """Live settings are left only for a clear gain, as any change moves idle users' lists."""
    best, outcome = brief.start, "not searched"
    if brief.least_recall is None or metrics.mean(validation.recall(best)) < brief.least_recall:
        found = _search(validation, brief, span, has_repeats)
        if not brief.is_live:
            best, outcome = found, "first"
        elif _is_clear(validation, brief.start, found):
            best, outcome = brief.start.toward(found), "moving"
        else:
            outcome = "settled"

    baselines = {"popular": validation.baseline(None)}
    if span:
        baselines["trending"] = validation.baseline(best.half_life)
    if has_repeats:
        baselines["own purchases"] = validation.baseline(best.half_life, own=True)
    return best, {
        "outcome": outcome,
        "users": validation.users,
        "recall_at": TOP,
        "recall": round(metrics.mean(validation.recall(best)), 4),
        "baselines": {name: round(value, 4) for name, value in baselines.items()},
        "chosen": asdict(best),
    }


def _search(validation: Validation, brief: Brief, span: int, has_repeats: bool) -> Settings:
    """Climb each setting's ladder in turn, for as long as a step helps by more than chance."""
    start, is_live, pinned, _ = brief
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
        if not {"sharpness", "source_power"} & {*pinned}:  # these two gain only together
            best = _best_of(validation, best, [replace(best, sharpness=3.0, source_power=0.5)])
        if best == before:
            break
    # Where fashion or habit decides, tastes are not worth their cost.
    if "tastes" not in pinned and (best.tastes or max(best.blend, best.repeat) < 1):
        best = _with_tastes(validation, best, pinned)
    return _more_varied(validation, best, free)


def _is_clear(validation: Validation, start: Settings, best: Settings) -> bool:
    """The best of many tries looks better than it is, and so does what suits one week's fashion."""
    before, after = validation.recall(start), validation.recall(best)
    folds = zip(validation.by_fold(start), validation.by_fold(best), strict=True)
    is_large = metrics.mean(after) > 1.1 * metrics.mean(before)
    return is_large and _beyond_chance(after - before, 3) and all(b > 1.03 * a for a, b in folds)


def _climb(validation: Validation, start: Settings, name: str, ladder: list[Any]) -> Settings:
    """A cheap setting's whole ladder is tried, and a dear one's while each step gains."""
    recall, tried = validation.recall, []
    for direction in (1, -1):
        before = start
        for value in _steps(ladder, getattr(start, name), direction):
            candidate = replace(start, **{name: value})
            tried.append(candidate)
            is_dear = name in (*SHAPING, "tastes") or validation.users > _MANY_USERS
            if is_dear and metrics.mean(recall(candidate) - recall(before)) <= 0:
                break
            before = candidate
    return _best_of(validation, start, tried)


def _best_of(validation: Validation, start: Settings, others: list[Settings]) -> Settings:
    recall = validation.recall
    best = max([start, *others], key=lambda settings: metrics.mean(recall(settings)))
    return best if _beyond_chance(recall(best) - recall(start)) else start


def _with_tastes(validation: Validation, start: Settings, pinned: Collection[str]) -> Settings:
    recall, without = validation.recall, replace(start, tastes=0)
    usual = next((count for count in _TASTES if 4 * count * count > validation.items), _TASTES[-1])
    best = replace(start, tastes=start.tastes or usual)
    if metrics.mean(recall(best) - recall(without)) <= 0:
        return without
    steps = {"taste_weight": [0.5, 1.5, 4.0], "sharpness": _SHARPNESS, "tastes": _TASTES}
    is_dear = validation.items > _MANY_ITEMS  # then each rank costs many seconds
    for name in (n for n in steps if n not in pinned and not (is_dear and n == "tastes")):
        best = _climb(validation, best, name, steps[name])
    return best if _beyond_chance(recall(best) - recall(without)) else without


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
