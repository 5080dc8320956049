"""Parquet to cdb, which needs no sorting: `into_cdb.py INPUT OUTPUT`."""

import os
import sys

import cdbx
import polars as pl

if __name__ == "__main__":
    with open(f"{sys.argv[2]}/pairs.cdb", "w+b") as file:
        maker = cdbx.CDB.make(file)
        for batch in pl.scan_parquet(sys.argv[1]).cast(pl.Binary).collect_batches():
            for key, value in zip(batch["key"].to_list(), batch["value"].to_list(), strict=True):
                maker.add(key, value)
        maker.commit()
        os.fsync(file.fileno())
