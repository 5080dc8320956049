"""JSON objects as rows. Nested fields have dotted names, and msgspec makes every value."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import polars as pl
from msgspec import Raw

from ....store.version.contents import EMPTY
from ...errors import InputError
from ...rows.batches import Frames, stacked
from ...rows.values import as_text, check_exact, json_column
from ..accounts import Accounts
from ..columns import LINE, Column, Kind, simple
from ..text import HEAD, Chunk, is_utf8, open_text
from ..wrappers import check_not_binary, unwrapped
from .json_documents import as_lines
from .line_based import Stretch, TextReader, lines_of
from .reader import REST, Path, Record, nulls, unnested

type Decoder = msgspec.json.Decoder[Any]
_OBJECTS: Decoder = msgspec.json.Decoder(dict[str, Any])
_EXACT: Decoder = msgspec.json.Decoder(dict[str, Any], float_hook=Raw)  # no digit is lost
_VERBATIM: Decoder = msgspec.json.Decoder(dict[str, Raw])
_encode = msgspec.json.Encoder().encode
_SAYS_NOTHING = re.compile(rb'\s*\{(?:\s*"[^"]*"\s*:\s*null\s*,?)*+\s*\}\s*').fullmatch
_NOT_A_NUMBER = re.compile(rb'("(?:[^"\\]++|\\.)*+")|NaN|-?Infinity')  # as Python writes them
_OBJECT_START = re.compile(rb'\s*\{\s*"')
_DOCUMENT_START = re.compile(rb"\s*(?:\[\s*[{\]]|\{\s*\n)")
_MOST_COLUMNS, _OBJECTS_AT_ONCE, _DEPTH = 2_000, 256 << 10, 8


def is_json(head: bytes) -> bool:
    return any(map(_OBJECT_START.match, head.lstrip().split(b"\n", 2)[:2])) or bool(
        _DOCUMENT_START.match(head)
    )


@dataclass
class Json(TextReader):
    is_document: bool = False  # its lines are not its records
    schema: pl.Schema | None = None  # for a job that takes whole rows as frames
    scalars: dict[str, None] = field(default_factory=dict)  # one odd row makes none a container

    takes = ("encoding", "unnest", "escapes")
    declares_columns = False

    def learn(self, head: bytes, columns: Sequence[Column]) -> int:
        self.is_document = bool(_DOCUMENT_START.match(head)) or (
            len(head) >= HEAD and b"\n" not in head
        )
        self.is_plain &= not self.is_document
        return 0

    def survey(self, columns: Sequence[Column]) -> None:
        super().survey(columns)
        if columns:
            first = self.parts[0]._replace(size=self.sample_size)
            for chunk in islice(self.chunks(first, Accounts()), 1):
                self._learn_from(chunk.data.split(b"\n", 500)[:-1])

    def admits(self, text: bytes) -> bool:
        return not self.is_document and (
            not text or (is_json(text[:4096]) and not _DOCUMENT_START.match(text))
        )

    def chunks(self, part: Stretch, accounts: Accounts) -> Iterator[Chunk]:
        if not self.is_document:
            for chunk in super().chunks(part, accounts):
                is_dumped = self.options.escapes == "backslash"
                yield chunk._replace(data=_unescaped(chunk.data)) if is_dumped else chunk
            return
        with open_text(self.files[0], self.options) as text:
            try:
                yield from as_lines(text.read)
            except UnicodeError:
                raise self.encoding_error("it") from None

    def find_more_paths(self, names: Iterable[str]) -> None:
        wanted = sorted({simple(step) for name in names for step in name.split(".")})
        spellings = "|".join("[_ -]?".join(map(re.escape, name)) for name in wanted)
        if wanted:
            for chunk in self._all_chunks():
                if is_utf8(chunk.data):
                    lines = lines_of(chunk)["line"]
                    mentions = lines.str.extract_all(rf'(?i)"\$?(?:{spellings})"\s*:(?:\s*\{{)?')
                    firsts = (mentions.list.len() > 0) & mentions.list.join("").is_first_distinct()
                    self._learn_from([line.encode() for line in lines.filter(firsts).head(500)])

    def records(self, part: Stretch, accounts: Accounts) -> Iterator[Iterable[Record]]:
        constants = [file.constants for file in self.files]
        for chunk in self.chunks(part, accounts):
            for piece in _pieces(chunk):
                objects, lines = self._rows(piece, _OBJECTS, accounts)
                accounts.use(lines)
                if any(constants):
                    files = accounts.file_of(lines)
                    objects = [constants[f] | each for f, each in zip(files, objects, strict=True)]
                yield zip(lines.tolist(), objects, strict=True)

    def learn_schema(self) -> None:
        """Types come from the whole file, so that every frame of it has the same columns."""
        chunks = (
            self._objects(chunk, _OBJECTS, Accounts(len(self.files)))[0]
            for chunk in self._all_chunks()
        )
        names: set[str] = set()
        empties = []
        for objects in filter(None, chunks):
            names.update(*objects)
            if len(names) > _MOST_COLUMNS:
                raise InputError(
                    f"its rows have over {_MOST_COLUMNS:,} different fields, too many for columns: "
                    "ask for those that the job needs, or read it a record at a time"
                )
            empties.append(
                pl.read_ndjson(_as_text_lines(objects), infer_schema_length=None).clear()
            )
        self.schema = stacked(empties).schema

    def frames(self, part: Stretch, accounts: Accounts, names: list[str] | None = None) -> Frames:
        for chunk in self.chunks(part, accounts):
            objects, lines = self._objects(chunk, _OBJECTS, accounts)
            if objects and self.schema:
                frame = pl.read_ndjson(_as_text_lines(objects), schema=self.schema)
                yield unnested(frame.with_columns(pl.Series(LINE, lines)), self.options.unnest)

    def select(
        self,
        part: Stretch,
        accounts: Accounts,
        names: Mapping[str, Kind],
        taken: Set[str] = frozenset(),
    ) -> Frames:
        paths = {name: self.paths[name] for name in names if name in self.paths}
        is_typed = not self.options.unnest and set(names.values()) <= {
            "id",
            "text",
            "time",
            "number",
        }
        fields = {top: f"f{n}" for n, top in enumerate(dict.fromkeys(p[0] for p in paths.values()))}
        if is_typed:  # which skips all other fields, and makes no dict for a row
            members = [(member, Any, None) for member in fields.values()]
            renamed = {member: top for top, member in fields.items()}
            decoder = msgspec.json.Decoder(
                msgspec.defstruct("Row", members, rename=renamed, gc=False)
            )
        else:
            is_verbatim = "json" in names.values() and not self.options.unnest
            decoder = _VERBATIM if is_verbatim else _EXACT
        for chunk in self.chunks(part, accounts):
            frames = []
            for piece in [chunk] if is_typed else _pieces(chunk):
                rows, lines = self._rows(piece, decoder, accounts)
                columns = {LINE: pl.Series(lines)}
                for name, (top, *below) in paths.items():
                    cells = (
                        list(map(attrgetter(fields[top]), rows))
                        if is_typed
                        else [row.get(top) for row in rows]
                    )
                    columns[name] = _column(name, _at(cells, below), names[name], rows)
                if REST in names:
                    constants = self.constants(columns[LINE], accounts, taken)
                    dropped = [name for name in paths.keys() & taken if len(paths[name]) == 1]
                    columns[REST] = _rest(rows, dropped, constants)
                    if self.paths.keys() <= taken and not any(rows):  # as in a file of one column
                        columns[REST] = nulls(len(rows))
                frames.append(_without_empty_lines(pl.DataFrame(columns), names, piece, accounts))
            yield stacked(frames)

    def _all_chunks(self) -> Iterator[Chunk]:
        return self.chunks(self.parts[0]._replace(size=None), Accounts(len(self.files)))

    def _learn_from(self, lines: list[bytes]) -> None:
        chunk = Chunk(b"".join(line + b"\n" for line in lines if is_utf8(line)), 1)
        for row in self._rows(chunk, _OBJECTS, Accounts())[0]:
            self._learn_names(row, ())

    def _learn_names(self, row: dict[str, Any], above: Path) -> None:
        for key, value in row.items():
            path = (*above, key.removesuffix("_base64") if key == "key_base64" else key)
            name = ".".join(path)
            self.paths.setdefault(name, path)
            if value is not None and not isinstance(unwrapped(value), dict | list):
                self.scalars[name] = None
                self.containers.discard(name)
            elif value is not None and name not in self.scalars:
                self.containers.add(name)
            if isinstance(value, dict) and len(path) < _DEPTH:
                self._learn_names(value, path)

    def _rows(self, chunk: Chunk, decoder: Decoder, accounts: Accounts) -> tuple[list[Any], Any]:
        objects, lines = self._objects(chunk, decoder, accounts)
        if name := self.options.unnest:
            entries = [_unnested(each, name) for each in objects]
            lines = np.repeat(lines, list(map(len, entries))) if entries else lines
            objects = [entry for listed in entries for entry in listed]
        return objects, lines

    def _objects(self, chunk: Chunk, decoder: Decoder, accounts: Accounts) -> tuple[list[Any], Any]:
        """The objects and their lines. Where the chunk fails as a whole, each line is tried."""
        data, is_text = chunk.data, is_utf8(chunk.data)
        try:
            if is_text and len(objects := decoder.decode_lines(data)) == _count_if_braced(data):
                return objects, np.arange(chunk.line, chunk.line + len(objects))
        except msgspec.DecodeError, RecursionError:
            pass
        objects, lines, counts = [], [], []
        for number, line in enumerate(data.split(b"\n")[:-1], chunk.line):
            try:
                if not (is_text or is_utf8(line)):
                    _OBJECTS.decode_lines(line.decode(errors="replace"))
                    raise self.fail(number, accounts, self.encoding_error)
                found = [] if line.strip() == b"null" else _decoded(line, decoder, accounts)
            except (msgspec.DecodeError, RecursionError) as error:
                if not self.options.escapes and _is_dumped_json(line):
                    option = self.options.flag("escapes")
                    fault = f"{{}} is JSON that a database has escaped: give {option} backslash"
                    raise self.fail(number, accounts, fault.format) from None
                accounts.reject([number] * (1 + line.count(b"}{")), str(error))
                continue
            if not found:
                accounts.skip(EMPTY, [number])
                continue
            lines.append(number)
            counts.append(len(found))
            objects += found
        return objects, np.repeat(np.array(lines, np.int64), counts)


def _without_empty_lines(
    rows: pl.DataFrame, names: Mapping[str, Kind], chunk: Chunk, accounts: Accounts
) -> pl.DataFrame:
    """A line that has no key may say nothing at all, and then nothing is lost with it."""
    keys = [rows[name] for name, kind in names.items() if kind == "key" and name in rows]
    if not any(key.has_nulls() for key in keys):
        return rows
    lines, keyless = chunk.data.split(b"\n"), rows[LINE].filter(keys[0].is_null())
    empty = [line for line in keyless if _SAYS_NOTHING(lines[line - chunk.line])]
    accounts.skip(EMPTY, empty)
    return rows.remove(pl.col(LINE).is_in(empty))


def _count_if_braced(data: bytes) -> int | None:
    """The number of lines, if each ends with a brace. An empty one would hide a double one."""
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(codes == ord("\n"))
    last = codes[ends - 1 - (codes[ends - 1] == ord("\r"))]
    return len(ends) if (last == ord("}")).all() else None


def _decoded(line: bytes, decoder: Decoder, accounts: Accounts) -> list[Any]:
    try:
        return decoder.decode_lines(line)
    except msgspec.DecodeError:
        bare = line.removeprefix(b"\xef\xbb\xbf")  # files joined with `cat` repeat their marks
        objects = decoder.decode_lines(_NOT_A_NUMBER.sub(lambda found: found[1] or b"null", bare))
        accounts.infinities += sum(
            found[0].endswith(b"y") for found in _NOT_A_NUMBER.finditer(bare)
        )
        return objects


def _unescaped(data: bytes) -> bytes:
    """A dump doubles each backslash. What else it escapes can only be spacing in JSON."""
    return re.sub(rb"\\(?:(\\)|[nrt])", lambda found: found[1] or b" ", data)


def _is_dumped_json(line: bytes) -> bool:
    with suppress(msgspec.DecodeError, RecursionError):
        return b'\\\\"' in line and bool(_OBJECTS.decode(_unescaped(line)))
    return False


def _pieces(chunk: Chunk) -> Iterator[Chunk]:
    """As dicts, a whole chunk's rows would not stay in the processor's cache."""
    data, line, at = chunk.data, chunk.line, 0
    while at < len(data):
        end = data.find(b"\n", at + _OBJECTS_AT_ONCE) + 1 or len(data)
        yield Chunk(data[at:end], line)
        line, at = line + data.count(b"\n", at, end), end


def _as_text_lines(objects: list[Any]) -> bytes:
    return msgspec.json.Encoder().encode_lines(objects)


def _unnested(row: dict[str, Any], name: str) -> list[dict[str, Any]]:
    """The row once for each entry of its list, with that entry in the list's place."""
    top, _, below = name.partition(".") if name not in row else (name, "", "")
    inner = row.get(top)
    if below and isinstance(inner, list):
        return [each for entry in _unnested(row, top) for each in _unnested(entry, name)]
    if below:
        inner = _unnested(inner, below) if isinstance(inner, dict) else None
    if not isinstance(inner, list):
        return [row]
    return [row | {top: entry} for entry in inner or [None]]


def _at(cells: list[Any], path: list[str]) -> list[Any]:
    for step in path:
        inner = (
            _VERBATIM.decode(c) if type(c) is Raw and bytes(c)[:1] == b"{" else c for c in cells
        )
        cells = [cell.get(step) if type(cell) is dict else None for cell in inner]
    return cells


def _column(name: str, cells: list[Any], kind: Kind, rows: list[Any]) -> pl.Series:
    if kind in ("any", "json"):
        texts = pl.Series(
            [None if cell is None else _encode(cell) for cell in cells], dtype=pl.Binary
        )
        return json_column(texts)
    try:
        column = pl.Series(name, cells, pl.String)
    except TypeError, ValueError:
        column = _as_text(name, cells, kind)
    if kind == "key" and column.has_nulls():  # `dump` writes a key that is not text in base64
        encoded = _as_text(name, [row.get(f"{name}_base64") for row in rows], kind)
        return column.cast(pl.Binary).fill_null(encoded.str.decode("base64"))
    return column.cast(pl.Binary) if kind == "key" else column


def _as_text(name: str, cells: list[Any], kind: Kind) -> pl.Series:
    """Numbers read as a Parquet file's do."""
    types = set(map(type, cells))
    if Raw in types:
        cells = [msgspec.json.decode(cell) if type(cell) is Raw else cell for cell in cells]
        types = set(map(type, cells))
    if dict in types and (inner := list(map(unwrapped, cells))) != cells:
        return _as_text(name, inner, kind)
    if dict in types and kind in ("id", "key"):
        check_not_binary(name, cells)
    if types <= {int, type(None)}:
        with suppress(TypeError, OverflowError):
            return pl.Series(name, cells, pl.Int64).cast(pl.String)
    floats = pl.Series(name, [cell if type(cell) is float else None for cell in cells], pl.Float64)
    if kind in ("id", "key"):
        check_exact(floats)
    others = [c if c is None or type(c) is str else _encode(c).decode() for c in cells]
    return as_text(floats).fill_null(pl.Series(others, dtype=pl.String))


def _rest(rows: list[Any], taken: list[str], constants: dict[str, pl.Series]) -> pl.Series:
    for name in taken:
        for row in rows:
            row.pop(name if name in row else f"{name}_base64", None)
    for name, values in constants.items():
        for row, value in zip(rows, values, strict=True):
            row.setdefault(name, value)
    return json_column(pl.Series(list(map(_encode, rows)), dtype=pl.Binary))
