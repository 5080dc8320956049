"""The best recall of each family of `implicit`'s models: `implicit_models.py FOLDER TOP`.

The folder has three users-by-items matrices: what is `liked`, `barred` from lists, and `wanted`.
"""

import json
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import BM25Recommender, CosineRecommender, TFIDFRecommender
from scipy.sparse import load_npz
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


def recall(score: Any, barred: Any, wanted: Any, top: int) -> float:
    tested = np.flatnonzero(wanted.getnnz(axis=1))
    recalls = []
    for users in np.array_split(tested, len(tested) // 500 + 1):
        scores = score(users)
        scores[barred[users].nonzero()] = -np.inf
        listed = np.argpartition(-scores, top)[:, :top]
        hits = wanted[users][np.arange(len(users))[:, None], listed].sum(axis=1).A1
        recalls.append(hits / wanted[users].getnnz(axis=1))
    return round(float(np.concatenate(recalls).mean()), 4)


if __name__ == "__main__":
    folder, top = sys.argv[1:]
    liked, barred, wanted = (load_npz(f"{folder}/{n}.npz") for n in ("liked", "barred", "wanted"))
    warnings.simplefilter("ignore")  # of its own conversions between sparse formats
    best: dict[str, float] = {}
    for family, score in scorers(liked):
        best[family] = max(best.get(family, 0), recall(score, barred, wanted, int(top)))
    print(json.dumps(best))
