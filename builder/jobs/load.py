"""`load`: rows that are already keys and values."""

from typing import Any

import msgspec
import numpy as np
import polars as pl

from ...store.limits import MAX_KEY_BYTES, show_key
from ...store.manifest import ValueType
from .. import Column, Dataset, Flow, InputError, Job, as_json, as_text, is_json, json_column


class Load(Job):
    """Stores the column `value` under the column `key`; with no `value`, the others as JSON."""

    key: str = "key"
    value: str | None = None
    cache = True

    def __init__(self, value_type: ValueType | None = None, **parameters: Any) -> None:
        super().__init__(**parameters)
        self.value_type = value_type

    def parameters(self) -> dict[str, Any]:
        return super().parameters() | {"value_type": self.value_type}

    def run(self, flow: Flow) -> Dataset:
        key = Column(
            "key", "key", self.key, longest=MAX_KEY_BYTES, skip_empty=True, is_subject=True
        )
        flow.parts = ()
        kind: Any = "rest" if not self.value else "json" if self.value_type else "any"
        value = Column("value", kind, self.value, skip_empty=bool(self.value))
        return flow.read(columns=[key, value]).map(self._pairs)

    def _pairs(self, rows: pl.DataFrame) -> pl.DataFrame:
        if not self.value and rows["value"].dtype == pl.String:
            return rows.with_columns(value=pl.lit(""))  # there is only the key, so this is a set
        if not is_json(rows["value"]):
            return rows
        texts = rows["value"].ext.storage()
        if self.value_type in (None, "json"):
            return rows.with_columns(json_column(as_json(rows["value"])))
        self.skip("no value", int((is_null := texts == "null").sum()))
        rows, texts = rows.filter(~is_null), texts.filter(~is_null)
        if self.value_type == "text":
            return rows.with_columns(as_text(rows["value"]))
        values = map(_as_bytes, rows["key"].cast(pl.Binary), texts)
        return rows.with_columns(value=pl.Series(list(values), dtype=pl.Binary))


def _as_bytes(key: bytes, text: str) -> bytes:
    """JSON spells bytes as a string in base64, as `dump` does, or as a list of floats."""
    try:
        value = msgspec.json.decode(text, type=bytes | list[float])
    except msgspec.DecodeError as error:
        raise InputError(f"the value of {show_key(key)} is not bytes: {error}") from None
    return value if isinstance(value, bytes) else np.array(value, "<f4").tobytes()
