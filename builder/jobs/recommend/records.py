"""The model's records of users and items. `store/model` reads them."""

import polars as pl

from ....store.model import keys
from ....store.table.columns import cut_at
from ... import Frames
from .catalogue import Catalogue
from .histories import Histories
from .kernels.lists import pack_histories, pack_neighbours
from .model import Array, Scorer


def histories(users: pl.Series, rows: Histories, scorer: Scorer) -> pl.DataFrame:
    packed = pack_histories(rows, scorer.weights(rows), scorer.purchases(rows))
    return _records(keys.HISTORY.decode() + users, cut_at(*packed))


def marks(prefix: bytes, names: pl.Series) -> pl.DataFrame:
    return _records(prefix.decode() + names, [b""] * len(names))


def of_items(
    items: Array, names: pl.Series, entries: pl.Series, scorer: Scorer, together: Scorer | None
) -> Frames:
    numbers = items.tolist()
    yield _records(keys.NUMBER.decode() + names.gather(items), list(map(_word, numbers)))
    texts = entries.gather(items).cast(pl.Binary)
    yield _records([keys.ENTRY % n for n in numbers], [_word(len(text)) + text for text in texts])
    for form, source in ((keys.NEIGHBOURS, scorer), (keys.TOGETHER, together)):
        if source:
            packed = pack_neighbours(items, source.near, source.source_weight)
            yield _records([form % n for n in numbers], cut_at(*packed))


def over_all_items(scorer: Scorer, catalogue: Catalogue) -> pl.DataFrame:
    prior, ranking = scorer.popularity.ranking
    arrays = {keys.PRIOR: prior, keys.RANKING: ranking, keys.LIKENESS: scorer.likeness}
    arrays[keys.GROUPS] = catalogue.table.frame()["group"].to_numpy()
    return _records(list(arrays), [array.tobytes() for array in arrays.values()])


def _word(number: int) -> bytes:
    return number.to_bytes(4, "little")


def _records(names: pl.Series | list[bytes], values: pl.Series | list[bytes]) -> pl.DataFrame:
    return pl.DataFrame({"key": names, "model": values}, dict.fromkeys(("key", "model"), pl.Binary))
