"""A change feed may send a marker in place of a large value that has not changed."""

import re
from base64 import b64encode
from collections import Counter

import msgspec
import polars as pl
from msgspec import Raw

from ...store.version.manifest import ValueType

# Debezium's, and that of PostgreSQL's own logical decoding.
_MARKERS = (b"__debezium_unavailable_value", b"unchanged-toast-datum")
_encode = msgspec.json.encode
_members = msgspec.json.Decoder(dict[str, Raw]).decode
_AS_TEXT = [*_MARKERS, *map(b64encode, _MARKERS)]
_AS_NUMBERS = [_encode(list(marker)) for marker in _MARKERS]  # in a column of arrays of numbers
# JSON that is stored as it was written may have spaces between those numbers.
_AS_SPACED_NUMBERS = [rb"\s*,\s*".join(b"%d" % byte for byte in marker) for marker in _MARKERS]
_SIGN = b"|".join([*map(re.escape, _AS_TEXT), *_AS_SPACED_NUMBERS])
_AS_JSON = {
    *_AS_NUMBERS,
    *(_encode(v) for text in map(bytes.decode, _AS_TEXT) for v in (text, [text], {text: text})),
}


def with_old_values(
    news: pl.Series, olds: pl.Series, value_type: ValueType, counts: Counter[str]
) -> pl.Series:
    """`counts` gets how many markers were `kept`, and for how many the old value is `unknown`."""
    if value_type == "bytes":
        is_marked = news.is_in(_MARKERS)
    else:
        is_marked = news.cast(pl.String).str.contains(_SIGN.decode())
    if (rows := is_marked.arg_true()).is_empty():
        return news
    mend = _mended_json if value_type == "json" else _mended_text
    pairs = zip(news.gather(rows), olds.gather(rows), strict=True)
    mended = pl.Series([mend(new, old, counts) for new, old in pairs], dtype=pl.Binary)
    return news.clone().scatter(rows, mended)


def _mended_text(new: bytes, old: bytes | None, counts: Counter[str]) -> bytes:
    return _resolved(new, old, counts) if new in _AS_TEXT else new


def _mended_json(new: bytes, old: bytes | None, counts: Counter[str]) -> bytes:
    if not re.search(_SIGN, new):
        return new
    if msgspec.json.format(new, indent=-1) in _AS_JSON:
        return _resolved(new, old, counts)
    if not new.startswith(b"{"):
        return new
    members = {name: bytes(member) for name, member in _members(new).items()}
    olds = _members(old) if old and old.startswith(b"{") else {}
    mended = {
        name: _mended_json(member, bytes(olds[name]) if name in olds else None, counts)
        for name, member in members.items()
    }
    return new if mended == members else _encode({n: Raw(member) for n, member in mended.items()})


def _resolved(marker: bytes, old: bytes | None, counts: Counter[str]) -> bytes:
    counts["unknown" if old is None else "kept"] += 1
    return marker if old is None else old
