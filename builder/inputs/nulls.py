"""The spellings of "no value"."""

import msgspec
import polars as pl

from ..options import PLACEHOLDERS
from ..rows.kernels import any_has_near_end
from ..rows.values import as_text, is_json, json_column

# These could be an ID or a title, so they mean nothing only where a time or a number should be.
_NO_NUMBER = ("", "NA", "N/A", "n/a", "NaN", "nan", "NaT", "None", "#N/A")
# A stored text that the gates count as not filled.
UNFILLED = frozenset({"", "null", "NULL", "\\N", "NaN", "nan", "N/A"})
# What a database puts in a time's column that may not be null.
_NO_TIME = r"^(0000-00-00|00[/.]00[/.]0000|0001-01-01[ T]00:00|0001-01-01$|00000000$|-?infinity$)"


def is_given(source: pl.Series, placeholders: tuple[str, ...] | None = None) -> pl.Series:
    """False for the words that stand for no time or number."""
    words = as_text(source).str.strip_chars()
    is_absent = words.is_in(
        [*PLACEHOLDERS, *_NO_NUMBER, *(placeholders or ())]
    ) | words.str.contains(_NO_TIME)
    return ~is_absent.fill_null(True)


def without_placeholders(values: pl.Series, words: tuple[str, ...]) -> tuple[pl.Series, int]:
    """With null for each, as a value or as one of its members; and how many there were."""
    if is_json(values):
        return _json_without(values, words)
    if values.dtype == pl.Struct:
        members = {each.name: without_placeholders(each, words) for each in values.struct.unnest()}
        if count := sum(count for _, count in members.values()):
            cleaned = pl.DataFrame({name: each for name, (each, _) in members.items()}).to_struct()
            values = cleaned.set(values.is_null(), None)
        return values, count
    if values.dtype not in (pl.String, pl.Binary):
        return values, 0
    if all(words) and not any_has_near_end(values, 1, bytes(w.encode()[-1] for w in words)):
        return values, 0
    flags = pl.repeat(False, len(values), eager=True)
    for word in words:  # for a few words, this is many times quicker than `is_in`
        flags |= values.eq_missing(word.encode() if values.dtype == pl.Binary else word)
    count = int(flags.sum())
    return values.set(flags, None) if count else values, count


def _json_without(values: pl.Series, words: tuple[str, ...]) -> tuple[pl.Series, int]:
    spelled = {msgspec.json.encode(word) for word in words}
    texts, count = without_placeholders(values.ext.storage(), tuple(map(bytes.decode, spelled)))
    may_have = texts.str.contains_any([word.decode() for word in spelled])
    rows = (may_have & texts.str.starts_with("{")).arg_true()
    cleaned = []
    for text in texts.gather(rows):
        members = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        absent = [name for name, member in members.items() if bytes(member) in spelled]
        count += len(absent)
        cleaned.append(msgspec.json.encode(members | dict.fromkeys(absent)).decode())
    return json_column(texts.clone().scatter(rows, cleaned) if cleaned else texts), count
