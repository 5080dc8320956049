"""`load`: rows that are already keys and values."""

from typing import Any

import msgspec
import numpy as np
import polars as pl

from ...store.limits import MAX_KEY_BYTES, show_key
from ...store.manifest import ValueType
from ..errors import InputError
from ..flow.dataset import Dataset
from ..flow.flow import Flow
from ..inputs.columns import JSON, Column
from ..job import Job


class Load(Job):
    """Stores the column `value` under the column `key`; with no `value`, the others as JSON."""

    key: str = "key"
    value: str | None = None
    cache = True
    _parts = ()

    def __init__(self, value_type: ValueType | None = None, **parameters: Any) -> None:
        super().__init__(**parameters)
        self.value_type = value_type

    def parameters(self) -> dict[str, Any]:
        return super().parameters() | {"value_type": self.value_type}

    def run(self, flow: Flow) -> Dataset:
        columns = [Column("key", "key", self.key, longest=MAX_KEY_BYTES, is_subject=True)]
        if self.value:
            columns.append(Column("value", "any", self.value))
        return flow.read(columns=columns, rest=not self.value).map(self._pairs)

    def _pairs(self, rows: pl.DataFrame) -> pl.DataFrame:
        name = rows.columns[1]
        if name == "rest" and rows[name].dtype != pl.Struct:
            raise InputError(f"the input has no column besides {self.key!r}, so nothing to store")
        keyed = rows.drop_nulls("key")
        valued = keyed.drop_nulls(name)
        self.skip("no key", len(rows) - len(keyed))
        self.skip("no value", len(keyed) - len(valued))
        return self._from_json(valued) if name == JSON else valued.rename({name: "value"})

    def _from_json(self, rows: pl.DataFrame) -> pl.DataFrame:
        """JSON input spells text as a string, and bytes as a string in base64, as `dump` does."""
        texts = rows[JSON].cast(pl.Binary)
        given = ~texts.bin.starts_with(b"null")
        all_strings = (texts.bin.starts_with(b'"') | ~given).all() and given.any()
        value_type = self.value_type or ("text" if all_strings else "json")
        if value_type == "json":
            return rows
        self.skip("no value", int((~given).sum()))
        keys, values = rows["key"].filter(given).cast(pl.Binary), list[Any]()
        decode = msgspec.json.Decoder(str if value_type == "text" else bytes).decode
        for key, text in zip(keys, texts.filter(given), strict=True):
            try:
                if value_type == "bytes" and text[:1] == b"[":
                    numbers = msgspec.json.decode(text, type=list[float])
                    values.append(np.array(numbers, "<f4").tobytes())
                elif value_type == "bytes" or text[:1] == b'"':
                    values.append(decode(text))
                else:
                    values.append(text.decode())
            except msgspec.DecodeError as error:
                raise InputError(
                    f"the value of {show_key(key)} is not {value_type}: {error}"
                ) from None
        return pl.DataFrame(
            [keys, pl.Series("value", values, pl.String if value_type == "text" else pl.Binary)]
        )
