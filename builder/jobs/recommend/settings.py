import math
from dataclasses import dataclass, replace
from typing import Any

from .timeline import DAY


@dataclass(frozen=True)
class Settings:
    """The model's free choices. `docs/recommendations.md` gives the formula that they enter."""

    neighbours: int = 200  # kept for each item
    source_power: float = 0.875  # how much a popular item in a history is discounted
    target_power: float = 0.125  # how much a popular item is discounted as a neighbour
    user_power: float = 1.0  # how much a long history is discounted
    sharpness: float = 1.25  # above 1, a few close neighbours outweigh many loose ones
    trend_power: float = 0.5  # how much neighbours that are in fashion are lifted
    blend: float = 0.0  # the weight of recent popularity beside the personal score
    half_life: float | None = None  # of recent popularity, in seconds
    history_half_life: float | None = None  # of a user's own events, in seconds
    tastes: int = 0  # the rank of the low-rank term; 0 for none
    taste_weight: float = 1.5  # of that term, beside the neighbours
    repeat: float = 0.0  # the weight of the user's own purchases

    @classmethod
    def usual(cls, span: int, has_repeats: bool) -> Settings:
        """For a log that covers `span` seconds; 0 if it has no times."""
        timeless = cls(trend_power=0, repeat=3.0 if has_repeats else 0.0)
        if not span:
            return timeless
        span = steady(span)
        return replace(timeless, trend_power=0.5, half_life=span / 32, history_half_life=span / 2)

    def toward(self, goal: Settings) -> Settings:
        """A quarter of the way, so that no one night moves many lists."""
        moved: dict[str, Any] = {"tastes": goal.tastes or self.tastes}
        before, after = (
            vars(s) | {"taste_weight": s.taste_weight * bool(s.tastes)} for s in (self, goal)
        )
        for name in before.keys() - {"tastes", "neighbours"}:
            now, then = before[name], after[name]
            if not name.endswith("half_life"):
                moved[name] = round(now + (then - now) / 4, 4) if now != then else now
            elif now and then:
                moved[name] = now * math.sqrt(math.sqrt(then / now))
            else:  # None is for ever
                moved[name] = 2 * now if now else then and 8 * then
        if not moved["tastes"]:
            moved["taste_weight"] = self.taste_weight
        return replace(self, **moved)

    def varied(self, variety: float) -> Settings:
        """With less of all that favours the same items for everyone."""
        return replace(
            self,
            blend=self.blend * (1 - variety) * (1 - variety),
            trend_power=self.trend_power * (1 - variety),
            target_power=self.target_power + variety * max(0, 0.625 - self.target_power),
        )


def steady(span: int) -> int:
    """A power of two of days near the span, which stays the same as the log grows by a night."""
    return max(1, int(math.ldexp(DAY, math.frexp(span * 0.7071 / DAY)[1])))
