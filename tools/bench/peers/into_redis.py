"""Parquet to Redis, as strings or as hashes: `into_redis.py INPUT PREFIX REDIS_CLI PORT`."""

import subprocess
import sys

import polars as pl


def word(text: pl.Expr) -> pl.Expr:
    return pl.format("${}\r\n{}\r\n", text.str.len_bytes(), text)


if __name__ == "__main__":
    source, prefix, cli, port = sys.argv[1:]
    rows = pl.scan_parquet(source).cast(pl.String)
    key, *names = rows.collect_schema().names()
    words = [pl.lit("SET"), prefix + pl.col(key), pl.col(names[0])]
    if len(names) > 1:
        fields = (each for name in names for each in (pl.lit(name), pl.col(name)))
        words = [pl.lit("HSET"), words[1], *fields]
    commands = rows.select(pl.concat_str(pl.lit(f"*{len(words)}\r\n"), *map(word, words)))
    with subprocess.Popen([cli, "-p", port, "--pipe"], stdin=subprocess.PIPE) as pipe:
        assert pipe.stdin
        commands.sink_csv(pipe.stdin, include_header=False, quote_style="never", line_terminator="")
    sys.exit(pipe.returncode)
