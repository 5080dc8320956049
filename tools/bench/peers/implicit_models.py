"""`implicit`'s models, each over a grid of settings, on a users-by-items matrix."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import BM25Recommender, CosineRecommender, TFIDFRecommender
from threadpoolctl import threadpool_limits


def scorers(liked: Any) -> Iterator[tuple[str, Any]]:
    """Each model's family, and a function from users' numbers to their scores for all items."""
    for neighbours in (50, 200, 800):
        for model in (
            CosineRecommender(neighbours),
            TFIDFRecommender(neighbours),
            BM25Recommender(neighbours, 1.2, 0.75),
            BM25Recommender(neighbours, 100, 0.5),
        ):
            model.fit(liked.astype(np.float64), show_progress=False)
            yield "item-item", lambda users, near=model.similarity: (liked[users] @ near).toarray()
    for factors in (16, 64, 256):
        for alpha, regularisation in ((1, 10), (10, 30), (30, 100)):
            with threadpool_limits(1, "blas"):
                als = AlternatingLeastSquares(
                    factors, regularisation, alpha, iterations=10, random_state=1
                )
                als.fit(liked, show_progress=False)
            yield "ALS", lambda users, m=als: m.user_factors[users] @ m.item_factors.T
