"""JSON Lines. Nested fields have dotted names, and `--unnest` makes a row of each list entry."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec
import polars as pl

from ...errors import InputError
from ...tally import Tally
from ..columns import JSON, LINE, plain
from ..text import Chunk, count_lines, encoding_error, is_utf8, looks_wide, without_bom
from .reader import Record, numbered
from .textual import Part, TextReader

Path = tuple[str, ...]
_SAMPLE_LINES = 100
_decode = msgspec.json.Decoder(dict[str, Any]).decode
_decode_verbatim = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class JsonLines(TextReader):
    declares_columns = False
    advice = ". For a list of events within each line, give --unnest"

    def learn(self, head: bytes) -> int:
        if looks_wide(head):
            raise encoding_error("it")
        if head.lstrip().startswith(b"[") or head.split(b"\n")[0].strip() == b"{":
            raise InputError("it is one JSON document, not JSON Lines: convert it with `jq -c`")
        return 0

    def records(self, part: Part, tally: Tally, scratch: str) -> Iterator[Record]:
        for chunk in self.chunks(part):
            yield from self._objects(chunk, tally)

    def parse(self, chunk: Chunk, tally: Tally) -> pl.DataFrame:
        if any(column.kind == "key" for column in self.selection.columns):
            return self._verbatim(chunk, tally)
        if self.selection.takes_all:
            return self._inferred(chunk, tally)
        paths = self._paths(chunk)
        with suppress(pl.exceptions.PolarsError):
            if (frame := self._parse_fast(chunk, paths, tally)) is not None:
                return frame
        rows = [
            [*(_as_text(_at(record, path)) for path in paths.values()), line]
            for line, record in self._objects(chunk, tally)
        ]
        return pl.DataFrame(rows, dict.fromkeys(paths, pl.String) | {LINE: pl.Int64}, orient="row")

    def _paths(self, chunk: Chunk) -> dict[str, Path]:
        """The fields to read. One that the first lines lack is looked for in the whole chunk."""
        paths = self._leaves_of(chunk.data.split(b"\n", _SAMPLE_LINES)[:-1])
        found = self.selection.resolve(paths)
        likelier = (c.likelier_than(found.get(c.role)) for c in self.selection.columns)
        names = {plain(name.rpartition(".")[2]) for group in likelier for name in group}
        if names and is_utf8(chunk.data):
            spellings = "|".join("[_ -]?".join(map(re.escape, name)) for name in sorted(names))
            lines = pl.read_lines(b"\n" + chunk.data).to_series()
            mentions = lines.str.extract(rf'(?i)"({spellings})"\s*:\s*[^\sn]')
            firsts = lines.filter(mentions.is_not_null() & mentions.is_first_distinct())
            paths |= self._leaves_of([line.encode() for line in firsts])
        found = self.selection.resolve(paths)
        shown = found.values() if not self.selection.lacking(found) else islice(paths, 30)
        return {name: paths[name] for name in (*found.values(), *shown)}

    def _leaves_of(self, lines: list[bytes]) -> dict[str, Path]:
        sample = Chunk(b"".join(line + b"\n" for line in lines if is_utf8(line)), 1)
        paths = (path for _, record in self._objects(sample, Tally()) for path in _leaves(record))
        return {".".join(path): path for path in paths}

    def _parse_fast(
        self, chunk: Chunk, paths: dict[str, Path], tally: Tally
    ) -> pl.DataFrame | None:
        """Through Polars, with every field as text, which keeps long numbers exact."""
        if not paths or not chunk.data.startswith(b"{") or self.options.unnest:
            return None
        frame = pl.read_ndjson(chunk.data, schema=_schema(list(paths.values())))
        if len(frame) != count_lines(chunk.data):
            return None
        tally.rows += len(frame)
        fields = {}
        for name, (top, *below) in paths.items():
            fields[name] = frame.get_column(top)
            for step in below:
                fields[name] = fields[name].struct[step]
        return numbered(pl.DataFrame(fields), chunk.line)

    def _inferred(self, chunk: Chunk, tally: Tally) -> pl.DataFrame:
        """All fields, with types taken from every row of the chunk."""
        with suppress(pl.exceptions.PolarsError):
            if chunk.data.startswith(b"{") and not self.options.unnest:
                frame = pl.read_ndjson(chunk.data, infer_schema_length=None)
                if len(frame) == count_lines(chunk.data):
                    tally.rows += len(frame)
                    return numbered(frame, chunk.line)
        records = [record | {LINE: line} for line, record in self._objects(chunk, tally)]
        if not records:
            return pl.DataFrame(schema={LINE: pl.Int64})
        return pl.read_ndjson(
            msgspec.json.Encoder().encode_lines(records), infer_schema_length=None
        )

    def _verbatim(self, chunk: Chunk, tally: Tally) -> pl.DataFrame:
        """For `load`: the key, and the value as the JSON text that the line has."""
        key_column, *value_column = self.selection.columns
        rows, found = [], {}
        for line, record in self._objects(chunk, tally, _decode_verbatim):
            if (names := tuple(record)) not in found:
                found[names] = self.selection.resolve(names)
            key_name = found[names].get("key") or str(key_column.name)
            key = _verbatim_key(record, key_name)
            if value_column:
                value = _verbatim_at(record, found[names].get("value") or str(value_column[0].name))
            else:
                value = msgspec.json.encode({n: v for n, v in record.items() if n != key_name})
            rows.append((key, value and bytes(value), line))
        if rows and not any(key is not None for key, _, _ in rows):
            raise key_column.missing(next(iter(found)))
        schema = {str(key_column.name): pl.Binary, JSON: pl.Binary, LINE: pl.Int64}
        return pl.DataFrame(rows, schema, orient="row")

    def _objects(self, chunk: Chunk, tally: Tally, decode: Any = _decode) -> Iterator[Record]:
        unnest, suspect = self.options.unnest, not is_utf8(chunk.data)
        for number, line in enumerate(chunk.data.split(b"\n")[:-1], chunk.line):
            tally.rows += 1
            try:
                if suspect and not is_utf8(line):
                    decode(line.decode(errors="replace"))
                    raise encoding_error(f"line {number:,}")
                record = decode(line if line[:1] == b"{" else without_bom(line))
                entries = _unnested(record, unnest, decode) if unnest else None
            except (msgspec.DecodeError, RecursionError) as error:
                tally.reject(number, str(error)) if line.strip() else tally.skip("empty")
                continue
            if entries is None:
                yield number, record
                continue
            tally.rows += len(entries) - 1 if entries else 0
            tally.skip("nothing to unnest", not entries)
            for entry in entries:
                yield number, entry


def _unnested(record: dict[str, Any], name: str, decode: Any) -> list[dict[str, Any]]:
    """The record once for each entry of its list, with that entry in the list's place."""
    top, _, below = name.partition(".") if name not in record else (name, "", "")
    inner = record.get(top)
    if isinstance(inner, msgspec.Raw):
        inner = (
            decode(inner) if below else msgspec.json.decode(inner, type=list[msgspec.Raw] | None)
        )
    if below:
        inner = _unnested(inner, below, decode) if isinstance(inner, dict) else None
    if not isinstance(inner, list | None):
        raise msgspec.DecodeError(f"{name} is not a list")
    return [record | {top: entry} for entry in inner or ()]


def _leaves(record: dict[str, Any], above: Path = ()) -> Iterator[Path]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*above, name))
        elif value is not None and not isinstance(value, list):
            yield (*above, name)


def _schema(paths: list[Path]) -> dict[str, Any]:
    below = {path[0]: [p[1:] for p in paths if p[0] == path[0] and p[1:]] for path in paths}
    return {top: pl.Struct(_schema(rest)) if rest else pl.String for top, rest in below.items()}


def _at(value: Any, path: Path) -> Any:
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _as_text(value: Any) -> str | None:
    """As Polars gives a JSON value under a String schema."""
    if value is None or isinstance(value, str):
        return value
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)


def _verbatim_at(record: dict[str, Any], name: str) -> Any:
    top, _, below = name.partition(".")
    if name in record or not below or top not in record:
        return record.get(name)
    with suppress(msgspec.DecodeError):
        inner = record[top]
        return _verbatim_at(inner if isinstance(inner, dict) else _decode_verbatim(inner), below)
    return None


def _verbatim_key(record: dict[str, Any], name: str) -> bytes | None:
    """A string's text or a number's digits. `dump` writes a key that is not text as base64."""
    if (raw := _verbatim_at(record, name)) is None:
        encoded = record.get(f"{name}_base64")
        return encoded and msgspec.json.decode(encoded, type=bytes)
    key = bytes(raw)
    if key.startswith(b'"'):
        return msgspec.json.decode(key, type=str).encode()
    return b"" if key == b"null" else key
