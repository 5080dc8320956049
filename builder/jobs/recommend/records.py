"""The model's records of users and items. `store/model` reads them."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import polars as pl

from ....store.model import keys
from ... import Frames
from . import kernels
from .catalogue import Catalogue
from .histories import Histories
from .model import Array, Scorer


def histories(users: pl.Series, rows: Histories, scorer: Scorer) -> pl.DataFrame:
    weights, bought = scorer.weights(rows).view(np.uint32), scorer.purchases(rows).view(np.uint32)
    words, ends = kernels.pack_histories(rows.offsets, rows.item, weights, bought, rows.barred)
    data, bounds = words[: ends[-1]].tobytes(), (4 * ends).tolist()
    values = [data[start:end] for start, end in pairwise(bounds)]
    return _records(keys.HISTORY.decode() + users, values)


def marks(prefix: bytes, names: pl.Series) -> pl.DataFrame:
    return _records(prefix.decode() + names, [b""] * len(names))


def of_items(
    items: Array, names: pl.Series, entries: pl.Series, scorer: Scorer, together: Scorer | None
) -> Frames:
    numbers = items.tolist()
    yield _records(keys.NUMBER.decode() + names.gather(items), map(_word, numbers))
    texts = entries.gather(items).cast(pl.Binary)
    yield _records([keys.ENTRY % n for n in numbers], (_word(len(text)) + text for text in texts))
    for form, source in ((keys.NEIGHBOURS, scorer), (keys.TOGETHER, together)):
        if source:
            yield _records([form % n for n in numbers], _neighbours(items, source))


def over_all_items(scorer: Scorer, catalogue: Catalogue) -> pl.DataFrame:
    prior, ranking = scorer.popularity.ranking
    arrays = {keys.PRIOR: prior, keys.RANKING: ranking, keys.LIKENESS: scorer.likeness}
    arrays[keys.GROUPS] = catalogue.table.frame()["group"].to_numpy()
    return _records(list(arrays), (array.tobytes() for array in arrays.values()))


def _neighbours(items: Array, scorer: Scorer) -> Iterable[bytes]:
    near, scores = scorer.near.items[items], scorer.near.scores[items]
    weights = scorer.source_weight[items]
    for row, count in enumerate((near != kernels.NONE).sum(axis=1).tolist()):
        parts = weights[row : row + 1], near[row, :count], scores[row, :count]
        yield _word(count) + b"".join(part.tobytes() for part in parts)


def _word(number: int) -> bytes:
    return number.to_bytes(4, "little")


def _records(names: pl.Series | list[bytes], values: Iterable[bytes]) -> pl.DataFrame:
    return pl.DataFrame(
        {"key": names, "model": list(values)}, dict.fromkeys(("key", "model"), pl.Binary)
    )
