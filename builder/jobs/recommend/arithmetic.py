"""Powers from square roots and products alone.

NumPy's `power` and `exp` give different last bits on different processors. These operations are
exactly rounded everywhere, so the same logs give the same tables on any machine.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
_STEPS = 256
_FINE = 64  # exponents count in 64ths


def power(base: Floats, exponent: float) -> Floats:
    whole, fraction = divmod(round(abs(exponent) * _FINE), _FINE)
    result = np.ones_like(base)
    for _ in range(whole):
        result *= base
    while fraction:
        base, fraction = np.sqrt(base), 2 * fraction
        if fraction >= _FINE:
            result, fraction = result * base, fraction - _FINE
    return result if exponent >= 0 else np.reciprocal(result)


def halved(ages: Floats, half_life: float | None) -> NDArray[np.float32]:
    """One half to the power of each age in half-lives; never quite zero."""
    if not half_life:
        return np.ones(len(ages), np.float32)
    steps = np.minimum(ages * np.float32(_STEPS / half_life), len(_HALVINGS) - 1)
    return _HALVINGS.take(steps.astype(np.intp))


def _halvings() -> NDArray[np.float32]:
    step = np.float64(0.5)
    for _ in range(_STEPS.bit_length() - 1):
        step = np.sqrt(step)
    return np.cumprod(np.concatenate([[1], np.full(20 * _STEPS, step)])).astype(np.float32)


_HALVINGS = _halvings()
