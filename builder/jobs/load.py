"""`load`: rows that are already keys and values."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import msgspec
import polars as pl

from ...store import clock
from ...store.limits import MAX_KEY_BYTES, show_key
from ...store.version.contents import NULL_MARKS
from ...store.version.manifest import ValueType
from .. import (
    Column,
    Condition,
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
from .deletes import names_of_old_key, other_words_for

# A column's name, or several to join. A dict gives them by input, with "" for all the others.
type Columns = str | Sequence[str] | Mapping[str, str | Sequence[str]] | None
_MOST_WORDS = 100  # of the column that --delete-when names, from each frame


class _Input(NamedTuple):
    """What the tasks that store one input must know."""

    prefix: bytes
    has_value: bool
    is_change_set: bool
    has_objects: bool  # as its live values
    notes_nulls: bool


@dataclass
class _Seen:
    times: list[int] = field(default_factory=list)  # each frame's latest
    words: set[str] = field(default_factory=set)  # in the column that marks deletes


class Load(Job):
    """Stores the column `value` under the column `key`; with no `value`, the others as JSON.

    The keys of a named input start with its name and a slash.
    """

    key: Columns = "key"
    value: Columns = None
    time: Columns = None
    delete_when: str | None = None  # COLUMN=VALUE, in a change set
    cache = True
    copies_input = True

    def __init__(self, value_type: ValueType | None = None, **parameters: Any) -> None:
        super().__init__(**parameters)
        self.value_type = value_type

    def parameters(self) -> dict[str, Any]:
        return super().parameters() | {"value_type": self.value_type}

    def run(self, flow: Flow) -> list[Dataset]:
        if self.delete_when and not (flow.is_change_set and "=" in self.delete_when):
            raise InputError("--delete-when takes COL=VALUE, and needs --onto")
        for given in (self.key, self.value, self.time):
            if isinstance(given, Mapping) and (unknown := {*given} - {"", *flow.inputs}):
                name = min(unknown)
                raise InputError(f"there is no input {name!r}: give it as {name}=PATH")
        flow.parts = [f"{name}/" for name in flow.inputs if name]
        flow.when_stored = partial(self._report, flow)
        return [self._pairs_of(flow, name) for name in flow.inputs or [""]]

    def rows(self, flow: Flow, name: str, columns: list[Column]) -> Dataset:
        return flow.read(name, columns)

    @property
    def _deletes(self) -> Condition | None:
        if not self.delete_when:
            return None
        words = self.delete_when.partition("=")[2].lower().split(",")
        return Condition("delete-when", tuple(map(str.strip, words)))

    def _pairs_of(self, flow: Flow, name: str) -> Dataset:
        prefix = f"{name}/" if name else ""
        base = flow.previous if flow.is_change_set else None
        live = base.parts.get(prefix) if base else None
        given = _Input(
            prefix.encode(),
            has_value=bool(named(self.value, name)),
            is_change_set=flow.is_change_set,
            has_objects=bool(live and live.value.type == "object"),
            notes_nulls=flow.reading.placeholders is None and flow.reading.escapes is None,
        )
        columns = self._columns(flow, name, live.members if live else ())
        return self.rows(flow, name, columns).transform(partial(self._stored, given))

    def _columns(self, flow: Flow, name: str, members: tuple[str, ...]) -> list[Column]:
        """`key` and `value`, and perhaps `time`, `delete-when` and `old key`."""
        key, value, time = (named(given, name) for given in (self.key, self.value, self.time))
        deletes, has_placeholders = self._deletes, bool(flow.reading.placeholders)
        old_names = names_of_old_key(key or "key") if deletes else ()
        a_key = partial(
            Column,
            kind="key",
            longest=MAX_KEY_BYTES - len(f"{name}/") * bool(name),
            placeholders=has_placeholders,
            is_subject=not any(flow.inputs),
        )
        kind: Any = "rest" if not value else "json" if self.value_type else "any"
        columns = [
            a_key(
                "key",
                name=key or "key",
                skip_empty=not old_names,
                unless=deletes if old_names else None,
            ),
            Column(
                "value",
                kind,
                value,
                skip_empty=bool(value) and not flow.is_change_set,
                placeholders=has_placeholders,
                unless=deletes,
                members=members,
            ),
        ]
        if time:
            columns.append(Column("time", "time", time, stays=True, unless=deletes))
        if self.delete_when:
            columns.append(
                Column("delete-when", "text", self.delete_when.partition("=")[0].strip())
            )
        if old_names:
            columns.append(a_key("old key", usual=old_names, required=False, stays=True))
        return columns

    def _stored(self, given: _Input, frames: Frames, task: TaskContext) -> Frames:
        seen = _Seen()
        task.set_result(seen)
        for rows in frames:
            if "time" in rows and (latest := rows["time"].max()) is not None:
                seen.times.append(int(latest))  # type: ignore[arg-type]
            if deletes := self._deletes:
                seen.words.update(deletes.found(rows).unique().sort().head(_MOST_WORDS))
                rows = self._with_deletes(rows, deletes, given)
            if "old key" in rows:
                yield from _moved_keys(rows, given.prefix)
            if given.notes_nulls:
                task.count(NULL_MARKS, _count_null_marks(rows))
            if given.prefix:
                rows = rows.with_columns(
                    key=pl.Series([given.prefix]) + rows["key"].cast(pl.Binary)
                )
            if not given.has_value and rows["value"].dtype == pl.String:  # only keys: this is a set
                rows = rows.with_columns(value=pl.lit("{}" if self.value_type == "json" else ""))
            is_gone = self._is_gone(rows) if given.has_value or given.is_change_set else None
            if is_gone is not None and is_gone.any():
                if given.is_change_set:
                    yield rows.filter(is_gone).select("key")
                else:
                    self.skip("no value", int(is_gone.sum()))
                rows = rows.filter(~is_gone)
            yield self._typed(rows.select("key", "value"))

    def _with_deletes(self, rows: pl.DataFrame, deletes: Condition, given: _Input) -> pl.DataFrame:
        """With the column `is_deleted`, and only the rows that say what becomes of a key."""
        rows = rows.with_columns(is_deleted=deletes.holds(rows))
        if "old key" in rows:
            old = pl.when("is_deleted").then(pl.col("old key").cast(pl.Binary))
            rows = rows.with_columns(pl.col("key").cast(pl.Binary).fill_null(old))
            self.skip("no key", rows["key"].null_count())
            rows = rows.drop_nulls("key")
        if given.has_objects:  # an update that does not bring its row is no delete
            is_update = ~rows["is_deleted"] & (deletes.found(rows) != "")
            is_bare = is_update & _is_null(rows["value"])
            self.skip("no value", int(is_bare.sum()))
            rows = rows.filter(~is_bare)
        return rows

    def _is_gone(self, rows: pl.DataFrame) -> pl.Series:
        """A row without a value has no key in a whole load, and so removes its key in a change."""
        values = rows["value"]
        is_gone = _is_null(values) if self.value_type in ("text", "bytes") else values.is_null()
        return is_gone | rows["is_deleted"] if "is_deleted" in rows else is_gone

    def _report(self, flow: Flow, seen: list[_Seen]) -> None:
        times = [time for each in seen for time in each.times]
        flow.newest_event = clock.stamp(max(times)) if times else None
        words = sorted({word for each in seen for word in each.words})
        if (deletes := self._deletes) and words:
            flow.unmatched_deletes = other_words_for(deletes.words, words)
            if set(deletes.words).isdisjoint([*words, "*"]):
                listed = ", ".join(repr(word[:20]) for word in words[:10])
                flow.hint(f"no row matches --delete-when: its column has {listed}")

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


def _moved_keys(rows: pl.DataFrame, prefix: bytes) -> Frames:
    """An update that changes its row's key leaves nothing under the old one."""
    old = rows["old key"].cast(pl.Binary)
    moved = old.filter(old != rows["key"])
    if len(moved):
        yield (pl.Series([prefix]) + moved).to_frame("key")


def _is_null(values: pl.Series) -> pl.Series:
    if not is_json(values):
        return values.is_null()
    return values.ext.storage().fill_null("null") == "null"


def _count_null_marks(rows: pl.DataFrame) -> int:
    values = rows["value"]
    cells = values.struct.unnest() if values.dtype == pl.Struct else [values]
    texts = (column for column in (rows["key"], *cells) if column.dtype == pl.String)
    return sum(int((column == "\\N").sum()) for column in texts)


def _as_bytes(key: bytes, text: str) -> bytes:
    """JSON spells bytes as a string in base64, as `dump` does, or as a list of floats."""
    try:
        value = msgspec.json.decode(text, type=bytes | list[float])
        return value if isinstance(value, bytes) else struct.pack(f"<{len(value)}f", *value)
    except (msgspec.DecodeError, OverflowError) as error:
        raise InputError(f"the value of {show_key(key)} is not bytes: {error}") from None
