"""Rows grouped by an integer key."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def grouped(keys: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The distinct keys in order; the rows in that order; and where each key's rows start."""
    row_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + row_bits < 64:  # `sort` is thrice `argsort`'s speed
        packed = np.sort(keys << row_bits | np.arange(len(keys)))
        ordered, rows = packed >> row_bits, packed & ((1 << row_bits) - 1)
    else:
        rows = np.argsort(keys, kind="stable")
        ordered = keys[rows]
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)])
    return ordered.take(starts), rows, starts


def places_of(order: NDArray[Any]) -> NDArray[np.int64]:
    """Where each row stands in this order of them all."""
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order))
    return places
