from dataclasses import dataclass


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

    @classmethod
    def usual(cls, span: int) -> "Settings":
        """For a log that covers `span` seconds; 0 if it has no times."""
        return cls(half_life=span / 32, history_half_life=span / 2) if span else cls(trend_power=0)
