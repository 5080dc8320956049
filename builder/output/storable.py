"""Turns what a job gives into the bytes to store."""

import re
from collections.abc import Iterable, Iterator
from math import inf
from typing import Any

import msgspec
import polars as pl

from ...store.limits import show_key
from ...store.version.manifest import ValueType
from ..api.dataset import Dataset
from ..api.flow import Flow, run_job
from ..api.job import Job
from ..api.pairs import Pair, Pairs
from ..errors import InputError, JobError
from ..rows.batches import Frames, binary_frames
from ..rows.tally import Tally
from ..rows.values import (
    INFINITIES,
    KEY_SEPARATOR,
    as_json,
    as_text,
    count_infinities,
    is_json,
    json_column,
)
from ..runtime.task import TaskContext

MODEL = "model"
_check_json = msgspec.json.Decoder(msgspec.Raw).decode


def storable(job: Job, flow: Flow) -> list[Dataset]:
    """Run a job, for frames of binary `key` and `value`.

    Those of a model also have the column `MODEL`. In a change set, a null value removes its key.
    """
    results = run_job(job, flow)
    return [_rows(each, job.value_type, bool(flow.serving), flow.is_change_set) for each in results]


def _rows(
    result: Dataset | Pairs, value_type: ValueType | None, has_model: bool, are_changes: bool
) -> Dataset:
    if not isinstance(result, Dataset | Pairs):
        raise JobError(f"run must return a dataset or pairs, not {type(result).__name__}")
    produce, is_pairs = result.produce, isinstance(result, Pairs)

    def frames(context: TaskContext) -> Frames:
        rows: Any = produce(context)
        if is_pairs:
            rows = _pair_frames(rows, value_type or "json", context.tally)
        for frame in rows:
            if are_changes and frame.columns == ["key"]:
                removed = frame.with_columns(value=pl.lit(None, pl.Binary))
                yield removed.with_columns(key=_keys(removed))
                continue
            keys = _keys(frame)
            if has_model and MODEL in frame.columns:
                yield frame.select(key=keys, value=MODEL, model=pl.col(MODEL).is_not_null())
                continue
            kind, values = _values(frame.drop("key"), keys, value_type)
            for row in (keys.bin.size() == 0).arg_true():
                raise JobError(
                    f"the value {values[row]!r:.200} has an empty key, as a blank cell gives it: "
                    "leave such rows out, and count them with self.skip"
                )
            if kind != "bytes":
                context.tally.count(INFINITIES, _lost_infinities(frame.drop("key"), kind))
            if len(frame):
                context.tally.value_types.add(kind)
            yield pl.DataFrame({"key": keys, "value": values.cast(pl.Binary)})

    return Dataset(result.plan, frames)


def _keys(frame: pl.DataFrame) -> pl.Series:
    if "key" not in frame.columns or frame.width < 2:
        raise JobError(f"rows to store need a column `key` and another; these have {frame.columns}")
    keys = frame["key"]
    if keys.has_nulls():
        raise JobError(f"a row to store has no key: {frame.filter(keys.is_null()).row(0)}")
    return keys if keys.dtype == pl.Binary else as_text(keys).cast(pl.Binary)


def _values(
    frame: pl.DataFrame, keys: pl.Series, wanted: ValueType | None
) -> tuple[ValueType, pl.Series]:
    values = frame["value"] if frame.columns == ["value"] else frame.to_struct()
    if is_json(values) and wanted in (None, "json"):
        return "json", values.ext.storage().fill_null("null")
    is_text = values.dtype in (pl.String, pl.Categorical, pl.Enum)
    if not is_text and values.dtype != pl.Binary:
        if wanted == "bytes":
            return wanted, _packed(_present(values, keys), keys)
        return wanted or "json", as_json(values) if wanted in (None, "json") else _text(
            values, keys
        )
    kind = wanted or ("text" if is_text else "bytes")
    if kind == "bytes" and not is_text:
        return kind, _present(values, keys)
    texts = _text(values, keys)
    return kind, _checked_json(texts, keys) if kind == "json" else texts


def _lost_infinities(values: pl.DataFrame, kind: ValueType) -> int:
    """A float alone can be stored as the text `inf`."""
    if kind == "text" and values.columns == ["value"] and values["value"].dtype.is_float():
        return 0
    return sum(map(count_infinities, values))


def _packed(vectors: pl.Series, keys: pl.Series) -> pl.Series:
    inner = getattr(vectors.dtype, "inner", None)
    if inner is None or not inner.is_float():
        raise JobError(
            f"the value type bytes takes bytes, text or lists of floats, and these values are "
            f"{vectors.dtype}: store them as json or text"
        )
    lists = vectors.cast(pl.List(pl.Float32))
    if count_infinities(lists) > count_infinities(vectors):
        raise JobError("a list has a number too large for float32: store the lists as json")
    for row in lists.list.eval(pl.element().is_null()).list.any().arg_true():
        raise JobError(f"the list of {show_key(keys[row])} has a null, which float32 can't hold")
    data = lists.explode(empty_as_null=False).to_numpy().astype("<f4").tobytes()
    ends = (4 * lists.list.len().cast(pl.Int64)).cum_sum().to_list()
    return pl.Series([data[a:b] for a, b in zip([0, *ends], ends, strict=False)], dtype=pl.Binary)


def _present(values: pl.Series, keys: pl.Series) -> pl.Series:
    for row in values.is_null().arg_true():
        raise JobError(f"the key {show_key(keys[row])} has no value")
    return values


def _text(values: pl.Series, keys: pl.Series) -> pl.Series:
    values = _present(values, keys)
    try:
        return values.cast(pl.String) if values.dtype.is_float() else as_text(values)
    except InputError:
        raise JobError(
            "some values are not UTF-8 text: store them with the value type bytes"
        ) from None


def _checked_json(texts: pl.Series, keys: pl.Series) -> pl.Series:
    for row, text in enumerate(texts.cast(pl.Binary).to_list()):
        try:
            _check_json(text)
        except (msgspec.DecodeError, RecursionError) as error:
            raise JobError(f"the value of {show_key(keys[row])} is not JSON: {error}") from None
    # In valid JSON a line break is only spacing. Without any, a value fits on a line of a dump.
    if texts.str.contains_any(["\n", "\r"]).any():
        texts = texts.str.replace_all(r"[\r\n]", " ")
    return texts.str.strip_chars()


def _pair_frames(pairs: Iterable[Pair], value_type: ValueType, tally: Tally) -> Frames:
    encode = msgspec.json.Encoder(enc_hook=_plain).encode if value_type == "json" else _bytes

    infinities = _Infinities()

    def encoded() -> Iterator[tuple[bytes, bytes]]:
        for key, value in pairs:
            try:
                stored = encode(value)
                if value_type == "json" and stored.find(b"null") >= 0:  # thrice as fast as `in`
                    infinities.look_in(value)
                yield key.encode() if type(key) is str else _key(key), stored
            except (TypeError, ValueError) as error:
                raise JobError(
                    f"the pair with the key {key!r:.200} can't be stored: {error}"
                ) from None

    for frame in binary_frames(encoded(), ("key", "value")):
        tally.count(INFINITIES, infinities.take())
        yield frame.with_columns(json_column(frame["value"])) if value_type == "json" else frame


class _Infinities:
    """MessagePack keeps them, and is far quicker than a walk through each value."""

    def __init__(self) -> None:
        self._pack = msgspec.msgpack.Encoder(enc_hook=_plain).encode
        self._packed = bytearray()

    def look_in(self, value: Any) -> None:
        try:
            self._packed += self._pack(value)
        except OverflowError:  # it has no integers beyond 64 bits
            self._packed += self._pack(inf) * len(re.findall(r"\binf\b", repr(value)))

    def take(self) -> int:
        packed, self._packed = self._packed, bytearray()
        return sum(packed.count(self._pack(number)) for number in (inf, -inf))


def _key(key: Any) -> bytes:
    if type(key) is not tuple:
        return b"%d" % key if type(key) is int else _bytes(key)
    parts = list(map(_key, key))
    if not all(parts):
        raise ValueError("a part of it is empty")
    return KEY_SEPARATOR.join(parts)


def _bytes(text: Any) -> bytes:
    if not isinstance(text, str | bytes):
        raise TypeError(f"expected str or bytes, not {type(text).__name__}")
    return text.encode() if isinstance(text, str) else text


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays, as Python's."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"JSON has no form for the type {type(value).__name__}")
    return value.tolist()
