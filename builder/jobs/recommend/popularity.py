from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..grouping import grouped
from .arithmetic import power
from .settings import Settings

_ONE = np.float32(1).view(np.int32)  # the bits of positive floats sort as the floats do


@dataclass(frozen=True)
class Popularity:
    """Each item's summed weights: over the whole log, and fading with age."""

    overall: NDArray[np.float64]
    recent: NDArray[np.float64]
    boost: NDArray[np.float64]  # of its scores; 0 unless someone likes it and it is on sale

    def discount(self, exponent: float, items: Any = slice(None)) -> NDArray[Any]:
        return power(np.maximum(self.overall[items], 1), -exponent)

    def lift(self, settings: Settings) -> NDArray[Any]:
        """How much more of an item's popularity is recent than is usual, to the trend power."""
        if not settings.trend_power or not self.recent.any():
            return np.ones_like(self.overall)
        usual = np.cumsum(self.recent)[-1] / np.cumsum(self.overall)[-1]
        return power((self.recent / usual + 1) / (self.overall + 1), settings.trend_power)

    @cached_property
    def ranking(self) -> tuple[NDArray[np.float32], NDArray[np.uint32]]:
        """Recent popularity as a share of the highest, and the eligible items in order of it."""
        recent = self.recent * self.boost
        share = np.maximum(recent / max(recent.max(initial=0), 1e-30), 1e-12).astype(np.float32)
        # With fewer digits than a score, two shares that differ never give the same score.
        share = (share.view(np.int32) & ~0xFFF).view(np.float32)
        _, order, _ = grouped((_ONE - share.view(np.int32)).astype(np.int64))
        return share, order[self.boost[order] > 0].astype(np.uint32)
