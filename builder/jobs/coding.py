"""Text as small integers, on which sorting and counting are many times faster."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray


def codes(texts: pl.Series, distinct: pl.Series) -> NDArray[np.int64]:
    """Each text's place in `distinct`."""
    return texts.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.int64)


def grouped(keys: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The distinct keys in order; the rows in that order; and where each key's rows start."""
    row_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + row_bits < 64:  # `sort` is thrice `argsort`'s speed
        packed = np.sort(keys << row_bits | np.arange(len(keys)))
        ordered, rows = packed >> row_bits, packed & ((1 << row_bits) - 1)
    else:
        rows = np.argsort(keys, kind="stable")
        ordered = keys[rows]
    starts = np.flatnonzero(np.diff(ordered, prepend=-1))
    return ordered[starts], rows, starts
