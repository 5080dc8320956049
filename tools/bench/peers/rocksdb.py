"""RocksDB: `rocksdb.py load PARQUET FOLDER`, or `load-uncompressed` likewise.

Then `get KEYS FOLDER` or `multi-get KEYS FOLDER`. The file has lines of keys.
"""

import sys
import time
from collections import deque
from pathlib import Path

import polars as pl
from rocksdict import (
    AccessType,
    BlockBasedOptions,
    Cache,
    DBCompressionType,
    IngestExternalFileOptions,
    Options,
    Rdict,
    ReadOptions,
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


def load(source: str, output: str, settings: Options) -> None:
    """Through its SST writer."""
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


def nanoseconds_a_get(keys: str, folder: str) -> float:
    """All lines are read once to warm the cache, and the first is timed."""
    rounds = [line.split() for line in Path(keys).read_bytes().splitlines()]
    with Rdict(f"{folder}/db", options(), access_type=AccessType.read_only()) as database:
        for some in rounds:
            deque(map(database.get, some), 0)
        started = time.perf_counter_ns()
        deque(map(database.get, rounds[0]), 0)
        return (time.perf_counter_ns() - started) / len(rounds[0])


def milliseconds_a_multi_get(keys: str, folder: str) -> float:
    """Its indexes and filters are read as it opens, which is not timed."""
    batches = [line.split() for line in Path(keys).read_bytes().splitlines()]
    reading = ReadOptions()
    reading.set_async_io(True)
    with Rdict(f"{folder}/db", options(), access_type=AccessType.read_only()) as database:
        database.set_read_options(reading)
        started = time.perf_counter()
        for batch in batches:
            assert all(database.get(batch))
        return 1000 * (time.perf_counter() - started) / len(batches)


if __name__ == "__main__":
    action, source, folder = sys.argv[1:]
    if action == "get":
        print(nanoseconds_a_get(source, folder))
    elif action == "multi-get":
        print(milliseconds_a_multi_get(source, folder))
    else:
        load(source, folder, options(compressed=action == "load"))
