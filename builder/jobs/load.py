"""`load`: rows that are already keys and values."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np
import polars as pl

from ...store import clock
from ...store.limits import MAX_KEY_BYTES, show_key
from ...store.manifest import ValueType
from .. import (
    Column,
    Dataset,
    Flow,
    Frames,
    InputError,
    Job,
    TaskContext,
    as_json,
    as_text,
    is_json,
    json_column,
)

# A column's name, or several to join. A dict gives them by input, with "" for all the others.
type Columns = str | Sequence[str] | Mapping[str, str | Sequence[str]] | None


class Load(Job):
    """Stores the column `value` under the column `key`; with no `value`, the others as JSON.

    The keys of a named input start with its name and a slash.
    """

    key: Columns = "key"
    value: Columns = None
    time: Columns = None
    delete_when: str | None = None  # COLUMN=VALUE, in a change set
    cache = True

    def __init__(self, value_type: ValueType | None = None, **parameters: Any) -> None:
        super().__init__(**parameters)
        self.value_type = value_type

    def parameters(self) -> dict[str, Any]:
        return super().parameters() | {"value_type": self.value_type}

    def run(self, flow: Flow) -> list[Dataset]:
        if self.delete_when and not (flow.is_change_set and "=" in self.delete_when):
            raise InputError("--delete-when takes COL=VALUE, and needs --onto")
        for given in (self.key, self.value, self.time):
            for name in {*given} - {"", *flow.inputs} if isinstance(given, Mapping) else ():
                raise InputError(f"there is no input {name!r}: give it as {name}=PATH")
        flow.parts = [f"{name}/" for name in flow.inputs if name]
        flow.when_stored = partial(_note_newest, flow)
        return [self._pairs_of(flow, name) for name in flow.inputs or [""]]

    def _pairs_of(self, flow: Flow, name: str) -> Dataset:
        prefix = f"{name}/".encode() if name else b""
        store = partial(self._stored, prefix, bool(named(self.value, name)), flow.is_change_set)
        return self.rows(flow, name).transform(store)

    def rows(self, flow: Flow, name: str) -> Dataset:
        """With the columns `key` and `value`, and perhaps `time` and `delete-when`."""
        key, value, time = (named(given, name) for given in (self.key, self.value, self.time))
        kind: Any = "rest" if not value else "json" if self.value_type else "any"
        longest, is_whole = MAX_KEY_BYTES - len(f"{name}/") * bool(name), not any(flow.inputs)
        columns = [
            Column(
                "key", "key", key or "key", longest=longest, skip_empty=True, is_subject=is_whole
            ),
            Column("value", kind, value, skip_empty=bool(value) and not flow.is_change_set),
        ]
        if time:
            columns.append(Column("time", "time", time, stays=True))
        if self.delete_when:
            columns.append(Column("delete-when", "text", self.delete_when.partition("=")[0]))
        return flow.read(name, columns)

    def _stored(
        self, prefix: bytes, has_value: bool, are_changes: bool, frames: Frames, task: TaskContext
    ) -> Frames:
        newest = None
        for rows in frames:
            if "time" in rows and (latest := rows["time"].max()) is not None:
                task.set_result(newest := max(newest or latest, latest))
            if prefix:
                rows = rows.with_columns(key=pl.Series([prefix]) + rows["key"].cast(pl.Binary))
            if not has_value and rows["value"].dtype == pl.String:  # only keys, so this is a set
                rows = rows.with_columns(value=pl.lit("{}" if self.value_type == "json" else ""))
            is_gone = self._is_gone(rows) if has_value or are_changes else None
            if is_gone is not None and is_gone.any():
                if are_changes:
                    yield rows.filter(is_gone).select("key")
                else:
                    self.skip("no value", int(is_gone.sum()))
                rows = rows.filter(~is_gone)
            yield self._typed(rows.select("key", "value"))

    def _is_gone(self, rows: pl.DataFrame) -> pl.Series:
        """A row without a value has no key in a whole load, and so removes its key in a change."""
        is_gone = rows["value"].is_null()
        if is_json(rows["value"]) and self.value_type in ("text", "bytes"):
            is_gone |= rows["value"].ext.storage().eq_missing("null")
        if self.delete_when:
            wanted = self.delete_when.partition("=")[2].lower()
            is_gone |= rows["delete-when"].fill_null("").str.to_lowercase() == wanted
        return is_gone

    def _typed(self, rows: pl.DataFrame) -> pl.DataFrame:
        if not is_json(rows["value"]):
            return rows
        if self.value_type in (None, "json"):
            return rows.with_columns(json_column(as_json(rows["value"])))
        if self.value_type == "text":
            return rows.with_columns(as_text(rows["value"]))
        values = map(
            _as_bytes, rows["key"].cast(pl.Binary), rows["value"].ext.storage(), strict=True
        )
        return rows.with_columns(value=pl.Series(list(values), dtype=pl.Binary))


def named(columns: Columns, input_name: str = "") -> str | None:
    given = columns.get(input_name, columns.get("")) if isinstance(columns, Mapping) else columns
    return given if given is None or isinstance(given, str) else ",".join(given)


def _note_newest(flow: Flow, times: list[int]) -> None:
    flow.newest_event = clock.stamp(max(times)) if times else None


def _as_bytes(key: bytes, text: str) -> bytes:
    """JSON spells bytes as a string in base64, as `dump` does, or as a list of floats."""
    try:
        value = msgspec.json.decode(text, type=bytes | list[float])
    except msgspec.DecodeError as error:
        raise InputError(f"the value of {show_key(key)} is not bytes: {error}") from None
    return value if isinstance(value, bytes) else np.array(value, "<f4").tobytes()
