"""Plain text, and web servers' access logs."""

import re

import polars as pl

from ...errors import InputError
from ...tally import Tally
from ..columns import LINE
from ..text import Chunk, encoding_error, is_utf8
from .reader import numbered
from .textual import TextReader

_QUOTED = r'(?:[^"\\]|\\.)*'
# The common and combined formats of Apache and nginx, with any fields that follow them.
ACCESS_LOG = (
    r"^(?:\S+:\d+ )?(?P<client>\S+) \S+ (?P<login>.+?) \[(?P<time>[^\]]+)\] "
    rf'"(?P<request>{_QUOTED})" (?P<status>\d{{3}}) (?P<size>\S+)'
    rf'(?: "(?P<referrer>{_QUOTED})" "(?P<agent>{_QUOTED})"(?: .*)?| [^"].*)?$'
)


class Lines(TextReader):
    def parse(self, chunk: Chunk, tally: Tally) -> pl.DataFrame:
        if not is_utf8(chunk.data):
            bad = next(n for n, line in enumerate(chunk.data.split(b"\n")) if not is_utf8(line))
            raise encoding_error(f"line {chunk.line + bad:,}")
        # With a line in front, Polars can't mistake the first bytes for an archive's.
        frame = pl.read_lines(b"\n" + chunk.data, name="line").slice(1)
        tally.rows += len(frame)
        return numbered(frame, chunk.line)


class AccessLog(Lines):
    def parse(self, chunk: Chunk, tally: Tally) -> pl.DataFrame:
        # Clients send any bytes they like. They are escaped, as the servers themselves do.
        escaped = chunk._replace(data=chunk.data.decode(errors="backslashreplace").encode())
        frame = super().parse(escaped, tally)
        blank = frame["line"].str.strip_chars() == ""
        tally.skip("empty", int(blank.sum()))
        frame = frame.filter(~blank).select(pl.col("line").str.extract_groups(ACCESS_LOG), LINE)
        frame = frame.unnest("line")
        if len(bad := frame.filter(pl.col("client").is_null())):
            tally.reject(bad[LINE][0], "not in the common or combined log format", len(bad))
        request = pl.col("request").str.splitn(" ", 3).struct.rename_fields(["method", "url", "_"])
        frame = frame.drop_nulls("client").with_columns(request).unnest("request").drop("_")
        frame = frame.with_columns(path=pl.col("url").str.splitn("?", 2).struct[0])
        return self._with_items(frame, tally) if self.options.item_pattern else frame

    def _with_items(self, frame: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        pattern = str(self.options.item_pattern)
        try:
            items = frame["url"].str.extract(pattern, min(1, re.compile(pattern).groups))
        except (re.error, pl.exceptions.PolarsError) as error:
            raise InputError(f"--item-pattern {pattern!r} can't be used: {error}") from None
        viewed = frame.with_columns(item=items).drop_nulls("item")
        served = viewed.filter(pl.col("status") < "400")
        tally.skip("not an item's path", len(frame) - len(viewed))
        tally.skip("failed request", len(viewed) - len(served))
        return served
