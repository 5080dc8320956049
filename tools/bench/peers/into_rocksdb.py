"""Parquet to RocksDB through its SST writer: `into_rocksdb.py INPUT OUTPUT [uncompressed]`."""

import sys

import polars as pl
from rocksdict import (
    BlockBasedOptions,
    Cache,
    DBCompressionType,
    IngestExternalFileOptions,
    Options,
    Rdict,
    SstFileWriter,
)


def options(*, compressed: bool = True) -> Options:
    chosen, blocks = Options(raw_mode=True), BlockBasedOptions()
    blocks.set_block_cache(Cache(1 << 30))  # room for all the pairs, uncompressed
    blocks.set_bloom_filter(10, False)
    chosen.set_block_based_table_factory(blocks)
    if not compressed:
        chosen.set_compression_type(DBCompressionType.none())
    return chosen


if __name__ == "__main__":
    source, output, *uncompressed = sys.argv[1:]
    settings = options(compressed=not uncompressed)
    writer = SstFileWriter(settings)
    writer.open(f"{output}/pairs.sst")
    for key, value in (
        pl.read_parquet(source).cast(pl.Binary).sort("key").iter_rows(buffer_size=8192)
    ):
        writer[key] = value
    writer.finish()
    moving = IngestExternalFileOptions()
    moving.set_move_files(True)
    with Rdict(f"{output}/db", settings) as database:
        database.ingest_external_file([f"{output}/pairs.sst"], moving)
