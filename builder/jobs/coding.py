"""Text as small integers, on which sorting and counting are many times faster.

`top` and `recommend` spend much of a build on that.
"""

from itertools import count
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray


class Codebook:
    """Gives each of some distinct texts its place among them."""

    def __init__(self, distinct: pl.Series) -> None:
        # Under a seed that gives them distinct hashes, a hash stands for its text exactly.
        self._seed = next(seed for seed in count() if distinct.hash(seed).is_unique().all())
        hashes = distinct.hash(self._seed).to_numpy()
        self._places = np.argsort(hashes)
        self._hashes = hashes[self._places]
        bits = len(hashes).bit_length() + 1
        self._shift = 64 - bits
        counts = np.bincount((self._hashes >> self._shift).view(np.int64), minlength=1 << bits)
        self._firsts = (np.cumsum(counts) - counts).astype(np.int32)

    def __call__(self, texts: pl.Series) -> NDArray[np.int64]:
        """All of `texts` must be among the distinct ones."""
        hashes = texts.hash(self._seed).to_numpy()
        at = self._firsts[(hashes >> self._shift).view(np.int64)].astype(np.int64)
        early = np.flatnonzero(self._hashes[at] != hashes)
        while len(early):
            at[early] += 1
            early = early[self._hashes[at[early]] != hashes[early]]
        return np.asarray(self._places[at])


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
