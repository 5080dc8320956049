"""The hand-written pipelines that end in LMDB: `into_lmdb.py PIPELINE INPUT OUTPUT`."""

import sys
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import lmdb


def write(pairs: Iterable[tuple[bytes, bytes]], output: str) -> None:
    """LMDB's fastest way in: sorted keys, appended in one transaction, synced once."""
    with lmdb.open(output, map_size=1 << 36) as database, database.begin(write=True) as transaction:
        transaction.cursor().putmulti(pairs, append=True)


def load(source: str) -> Iterable[tuple[bytes, bytes]]:
    import polars as pl

    return pl.read_parquet(source).cast(pl.Binary).sort("key").iter_rows(buffer_size=8192)


def top_polars(source: str) -> Iterable[tuple[bytes, bytes]]:
    import polars as pl

    return _top(pl.scan_csv(f"{source}/*.csv", infer_schema=False))


def top_firehose(source: str) -> Iterable[tuple[bytes, bytes]]:
    import polars as pl

    text = _unpacked(source).replace(b"}{", b"}\n{")
    return _top(pl.scan_ndjson(text, schema=dict.fromkeys(("user_id", "item_id"), pl.String)))


def top_cloudfront(source: str) -> Iterable[tuple[bytes, bytes]]:
    import polars as pl

    dialect: Any = {"separator": "\t", "comment_prefix": "#", "quote_char": None}
    rows = pl.scan_csv(_unpacked(source), has_header=False, infer_schema=False, **dialect)
    pages = rows.filter(pl.nth(8).str.starts_with("2"))
    return _top(pages.select(user_id=pl.nth(4), item_id=pl.nth(7).str.extract("^/p/(.+)")))


def _unpacked(source: str) -> bytes:
    """Joining small files first is several times quicker than letting Polars open each."""
    return b"".join(zlib.decompress(p.read_bytes(), 31) for p in Path(source).glob("*/*.gz"))


def _top(events: Any) -> Iterable[tuple[bytes, bytes]]:
    import polars as pl

    user = pl.col("user_id")
    lists = (
        events.group_by(user, item="item_id")
        .len("count")
        .sort(user, "count", "item", descending=[False, True, False])
        .filter(user.ne_missing(user.shift(10)))
        .select(user, entry=pl.struct("item", "count").struct.json_encode())
        .group_by(user, maintain_order=True)
        .agg(pl.col("entry").str.join(","))
        .select(user.cast(pl.Binary), pl.format("[{}]", "entry").cast(pl.Binary))
    )
    return lists.collect().iter_rows(buffer_size=8192)  # type: ignore[no-any-return]


def top_duckdb(source: str) -> Iterable[tuple[bytes, bytes]]:
    import duckdb

    query = """
        SELECT encode(user_id),
               encode(to_json(min_by({item: item_id, count: n}, (-n, item_id), 10)))
        FROM (SELECT user_id, item_id, count(*) AS n
              FROM read_csv(?, all_varchar = true) GROUP BY ALL)
        GROUP BY user_id ORDER BY user_id
    """
    return duckdb.execute(query, [f"{source}/*.csv"]).fetchall()  # type: ignore[no-any-return, unused-ignore]


def recommend_10(source: str) -> Iterable[tuple[bytes, bytes]]:
    return _recommend(source, 10)


def recommend_50(source: str) -> Iterable[tuple[bytes, bytes]]:
    return _recommend(source, 50)


def _recommend(source: str, top: int) -> Iterable[tuple[bytes, bytes]]:
    """Cosine neighbours, then scores, each as one sparse product on both cores."""
    import numpy as np
    import polars as pl
    from scipy import sparse
    from sparse_dot_topn import sp_matmul_topn

    events = (
        pl.scan_csv(f"{source}/*.csv", infer_schema=False).select("user_id", "item_id").collect()
    )
    users, items = (events[name].unique().sort() for name in events.columns)
    rows, columns = (
        events[names.name].cast(pl.Enum(names)).to_physical().to_numpy() for names in (users, items)
    )
    matrix = sparse.csr_matrix((np.ones(len(events), np.float32), (rows, columns)))
    matrix.data[:] = 1
    scaled = (matrix @ sparse.diags(matrix.getnnz(axis=0).astype(np.float32) ** -0.5)).tocsr()
    near = sp_matmul_topn(scaled.T.tocsr(), scaled, 101, n_threads=2)
    near.setdiag(-1e6)  # which drops what a user has seen
    one = sparse.identity(len(items), np.float32, "csr")

    def stored(keys: pl.Series, histories: Any) -> pl.DataFrame:
        best = sp_matmul_topn(histories, near, top, threshold=0, sort=True, n_threads=2)
        entries = pl.DataFrame({"item": items.gather(best.indices), "score": best.data})
        texts = entries.with_columns(pl.col("score").round(4)).to_struct().struct.json_encode()
        owners = pl.Series(
            "row", np.repeat(np.arange(len(keys)), np.diff(best.indptr))
        ).set_sorted()
        lists = pl.DataFrame({"row": owners, "text": texts}).group_by("row", maintain_order=True)
        row, text = lists.agg(pl.col("text").str.join(","))
        return pl.DataFrame({"key": keys.gather(row), "value": "[" + text + "]"})

    lists = [stored("item/" + items, one), stored("user/" + users, matrix)]
    return pl.concat(lists).cast(pl.Binary).iter_rows(buffer_size=8192)


if __name__ == "__main__":
    write(globals()[sys.argv[1]](sys.argv[2]), sys.argv[3])
