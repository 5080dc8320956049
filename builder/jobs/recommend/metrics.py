"""How well lists find the held-out items."""

import math

import numpy as np
from numpy.typing import NDArray

from .histories import Histories
from .model import Ranked


def hits(lists: Ranked, histories: Histories) -> NDArray[np.bool]:
    """For each place of each user's list, whether it holds an item that they went on to want."""
    users = np.arange(histories.users, dtype=np.int64) << 32
    wanted = (histories.each_row(users) | histories.item)[histories.wanted]  # already sorted
    listed = users[:, None] | lists.items
    return np.asarray(np.append(wanted, -1)[np.searchsorted(wanted, listed)] == listed)


def recall(lists: Ranked, histories: Histories) -> NDArray[np.float64]:
    return np.asarray(hits(lists, histories).sum(axis=1) / histories.each_user(histories.wanted))


def ndcg(lists: Ranked, histories: Histories) -> NDArray[np.float64]:
    top = lists.items.shape[1]
    gains = 1 / np.log2(np.arange(2, top + 2))
    ideal = np.cumsum(gains)[np.minimum(histories.each_user(histories.wanted), top) - 1]
    return np.asarray(hits(lists, histories) @ gains / ideal)


def mean(values: NDArray[np.float64]) -> float:
    """Exactly rounded, as a choice of settings may hang on the last bit."""
    return math.fsum(values) / len(values)


def standard_error(values: NDArray[np.float64]) -> float:
    deviations = values - mean(values)
    return math.sqrt(mean(deviations * deviations) / len(values))


def testable(histories: Histories) -> Histories:
    return histories.of_users(histories.each_user(histories.wanted) > 0)
