"""Plain text, and the access logs of web servers, load balancers and CloudFront."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

import polars as pl

from ...errors import InputError
from ...rows.batches import Frames
from ..accounts import Accounts
from ..columns import LINE, Column
from ..text import is_utf8
from .json_records import is_json
from .line_based import Stretch, TextReader, lines_of

_QUOTED = r'(?:[^"\\]|\\.)*'
_LAYOUTS = {
    # Apache's and nginx's common and combined formats, with any fields that follow them.
    # In the client's place may stand X-Forwarded-For, whose first address is the client's.
    "combined": r"^(?:\S+:\d+ )?(?P<client>[^\s,]+)(?:, ?[^\s,]+)* \S+ (?P<login>.+?) "
    r"\[(?P<time>[^\]]+)\] "
    rf'"(?P<request>{_QUOTED})" (?P<status>\d{{3}}) (?P<size>\S+)'
    rf'(?: "(?P<referrer>{_QUOTED})" "(?P<agent>{_QUOTED})"(?P<more> .*)?| [^"].*)?$',
    "load balancer": r"^(?:\w+ )?(?P<time>\d{4}-\S+Z) \S+ \[?(?P<client>\S+?)\]?:\d+ (?:\S+ ){4}"
    rf'(?P<status>\d{{3}}|-) \S+ \S+ (?P<size>\S+) "(?P<request>{_QUOTED})" "(?P<agent>{_QUOTED})"',
}
_W3C = re.compile(rb"(?:#[A-Z][\w-]*:.*\n)*?#Fields: *(.*?)\r?\n(?:#.*\n)*")
_W3C_NAMES = {"c-ip": "client", "cs-username": "login", "cs-method": "method", "sc-bytes": "size"}
_W3C_NAMES |= {"sc-status": "status", "cs(referer)": "referrer", "cs(user-agent)": "agent"}
_NAMES = ("client", "login", "time", "method", "url", "status", "size", "referrer", "agent", "path")
_ADDRESS = r"(\d+(?:\.\d+){3}|[0-9a-fA-F]*:[0-9a-fA-F:.]*:[0-9a-fA-F.]+)"
_ASSET = r"(?i)\.(css|js|mjs|map|ico|png|jpe?g|gif|svg|webp|avif|woff2?|[ot]tf|eot)$|^/robots\.txt$"


def layout_of(head: bytes) -> str | None:
    if _W3C.match(head):
        return "W3C"
    lines = head[:20_000].decode(errors="replace").strip().splitlines()[:5]
    return next(
        (name for line in lines for name in _LAYOUTS if re.match(_LAYOUTS[name], line)), None
    )


class Lines(TextReader):
    def learn(self, head: bytes, columns: Sequence[Column]) -> int:
        self.paths = {"line": ("line",)}
        return 0

    def admits(self, text: bytes) -> bool:
        return not (is_json(text[:4096]) or layout_of(text) or b"\0" in text[:4096])

    def frames(self, part: Stretch, accounts: Accounts, names: list[str] | None = None) -> Frames:
        for chunk in self.chunks(part, accounts):
            if not is_utf8(chunk.data):
                bad = next(n for n, line in enumerate(chunk.data.split(b"\n")) if not is_utf8(line))
                raise self.fail(chunk.line + bad, accounts, self.encoding_error)
            yield lines_of(chunk)


@dataclass
class AccessLog(TextReader):
    layout: str = "combined"
    fields: tuple[str, ...] = ()  # as a W3C log declares them
    takes_pages: bool = False  # for items, since no pattern says what they are

    takes = ("encoding", "item_pattern")

    def learn(self, head: bytes, columns: Sequence[Column]) -> int:
        self.layout, declared = layout_of(head) or self.layout, _W3C.match(head)
        self.fields = tuple(declared[1].decode().lower().split()) if declared else ()
        wants_events = {"user", "item"} <= {
            c.role for c in columns if c.role == "user" or not c.name
        }
        self.takes_pages = wants_events and not self.options.item_pattern
        has_items = self.takes_pages or self.options.item_pattern
        self.paths = {name: (name,) for name in (*_NAMES, *(["item"] if has_items else []))}
        return declared.end() if declared else 0

    def admits(self, text: bytes) -> bool:
        return super().admits(text) and (bool(self.header) or layout_of(text) == self.layout)

    def frames(self, part: Stretch, accounts: Accounts, names: list[str] | None = None) -> Frames:
        for chunk in self.chunks(part, accounts):
            # Clients send any bytes they like. They are escaped, as the servers themselves do.
            if not is_utf8(chunk.data):
                chunk = chunk._replace(data=chunk.data.decode(errors="backslashreplace").encode())
            rows = lines_of(chunk)
            rows = _kept(rows, pl.col("line").str.contains(r"^\s*[^\s#]"), "empty", accounts)
            rows, columns = self._declared(rows) if self.fields else self._matched(rows)
            bad = rows.filter(~pl.col("is_sound"))
            if len(bad):
                accounts.reject(bad[LINE], f"not in the {self.layout} log format")
                rows = rows.filter("is_sound")
            columns["path"] = columns["url"].str.splitn("?", 2).struct[0]
            has_items = "item" in self.paths
            needed = {*(names or _NAMES), *(("url", "path", "status") if has_items else ())}
            none = pl.lit(None, pl.String)
            rows = rows.select(
                *(columns.get(n, none).alias(n) for n in _NAMES if n in needed), LINE
            )
            yield self._with_items(rows, accounts) if has_items else rows

    def _matched(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, pl.Expr]]:
        rows = rows.select(pl.col("line").str.extract_groups(_LAYOUTS[self.layout]), LINE).unnest(
            "line"
        )
        columns = {name: pl.col(name) for name in rows.columns}
        request = pl.col("request").str.splitn(" ", 3).struct
        columns |= {"method": request[0], "url": request[1].str.replace(r"^https?://[^/]*", "")}
        columns["client"] = pl.when(pl.col("client") != "-").then("client")
        if "more" in columns:  # behind a proxy, the first address that it was forwarded for
            forwarded = pl.col("more").str.extract(rf'"{_ADDRESS}(?:,[^"]*)?"')
            columns["client"] = forwarded.fill_null(columns["client"])
        return rows.with_columns(is_sound=pl.col("time").is_not_null()), columns

    def _declared(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, pl.Expr]]:
        is_cloudfront = "x-edge-location" in self.fields
        rows = rows.with_columns(pl.col("line").str.split("\t" if is_cloudfront else " "))
        cells = {name: pl.col("line").list.get(n) for n, name in enumerate(self.fields)}
        columns = {_W3C_NAMES[name]: cell for name, cell in cells.items() if name in _W3C_NAMES}
        none = pl.lit(None, pl.String)
        query = "?" + cells.get("cs-uri-query", none).replace("-", None)
        url = cells.get("cs-uri-stem", none) + query.fill_null("")
        # CloudFront escapes the escapes of a URL once more.
        columns["url"] = url.str.replace_all("%25", "%", literal=True) if is_cloudfront else url
        columns["time"] = cells.get("date", none) + " " + cells.get("time", none)
        if "x-forwarded-for" in cells:
            forwarded = cells["x-forwarded-for"].str.extract(f"^{_ADDRESS}")
            columns["client"] = forwarded.fill_null(columns.get("client", none))
        return rows.with_columns(is_sound=pl.col("line").list.len() == len(self.fields)), columns

    def _with_items(self, rows: pl.DataFrame, accounts: Accounts) -> pl.DataFrame:
        pattern = self.options.item_pattern or r"^(/[^?]*)"
        try:
            items = rows["url"].str.extract(pattern, min(1, re.compile(pattern).groups))
        except (re.error, pl.exceptions.PolarsError) as error:
            raise InputError(f"--item-pattern {pattern!r} can't be used: {error}") from None
        escaped = items.filter(items.str.contains("%", literal=True)).unique()
        items = (
            items.replace(escaped, [unquote(item, errors="backslashreplace") for item in escaped])
            if len(escaped)
            else items
        )
        is_item = pl.col("item").is_not_null()
        if self.takes_pages:
            is_item &= ~pl.col("path").str.contains(_ASSET)
        rows = _kept(rows.with_columns(item=items), is_item, "not an item's path", accounts)
        return _kept(
            rows,
            pl.col("status").str.contains("^[123]").fill_null(True),
            "failed request",
            accounts,
        )


def _kept(rows: pl.DataFrame, condition: pl.Expr, reason: str, accounts: Accounts) -> pl.DataFrame:
    flags = rows.select(condition).to_series()
    accounts.skip(reason, rows[LINE].filter(~flags))
    return rows.filter(flags)
