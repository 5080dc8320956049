"""The low-rank term: items that suit the same broad tastes, even if few users have both.

The tastes are the leading singular vectors of the users-by-items matrix. LAPACK's last bits differ
between processors, so they are found by subspace iteration in a fixed order. Their product is of
small whole numbers, which BLAS adds exactly in any order.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from .arithmetic import power
from .histories import Histories
from .kernels import dense, sparse
from .model import LEAST, Array, Lists
from .popularity import Popularity

_MOST_CELLS = 50_000 * 128  # items times tastes, which bounds the memory and the product's time
_MOST_ITEMS, _ROUNDS, _ROWS_AT_ONCE = 50_000, 4, 128


class Tastes(NamedTuple):
    items: Array  # the most common, which alone have tastes
    rows: Array  # by item
    digits: Array
    factors: Array

    @classmethod
    def of(
        cls, parts: Callable[[], Iterable[Histories]], popularity: Popularity, count: int
    ) -> Tastes:
        overall = popularity.overall
        common = np.argsort(-overall, stable=True)[: min(_MOST_ITEMS, _MOST_CELLS // count)]
        items = np.sort(common[overall[common] > 0]).astype(np.uint32)
        rows = np.full(len(overall), sparse.NONE)
        rows[items] = np.arange(len(items))
        scale = power(np.maximum(overall, 1e-6), -0.5).astype(np.float32)
        cells = len(items) * count
        basis: Array = np.random.PCG64(1).random_raw(cells // 8 + 1).view(np.int8)[:cells]
        basis = basis.astype(np.float32).reshape(-1, count)
        for _ in range(_ROUNDS):
            following = np.zeros_like(basis)
            for part in parts():
                dense.gram_times_basis(part, scale, rows, basis, following)
            dense.orthonormalise(following)
            basis = following
        steps = np.maximum(np.maximum(basis.max(axis=1), -basis.min(axis=1)), LEAST) / 127
        basis /= steps[:, None]
        digits = np.rint(basis, out=basis)
        is_shown = popularity.boost[items] > 0
        factors = (steps * power(overall[items], 0.25) * is_shown).astype(np.float32)

        return cls(items, rows, digits, factors)

    def neighbours(self, items: Array, length: int) -> Lists:
        lists, rows = Lists.empty(len(items), length), self.rows[items]
        known = np.flatnonzero(rows != sparse.NONE)
        for first in range(0, len(known), _ROWS_AT_ONCE):
            some = known[first : first + _ROWS_AT_ONCE]
            products = self.digits[rows[some]] @ self.digits.T
            products *= self.factors
            products[np.arange(len(some)), rows[some]] = 0
            sparse.best_of_rows(products, self.items, some, lists)
        return lists


def mixed(near: Lists, by_taste: Lists, weight: float, item_count: int) -> Lists:
    """Each row's tastes sum to `weight` times its neighbours, and the row to what it did."""
    lists = Lists.empty(*near.items.shape)
    sparse.mix(near, by_taste, weight, item_count, lists)
    np.maximum(lists.scores, LEAST, out=lists.scores)
    return lists
