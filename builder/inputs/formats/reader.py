import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, ClassVar

import polars as pl

from ...errors import InputError
from ...options import InputOptions
from ...rows.batches import Frames
from ...rows.kernels import numbered_dicts
from ..accounts import Accounts
from ..columns import LINE, Column, Kind
from ..file import InputFile
from ..members import in_order, respelled
from ..wrappers import is_wrapper

type Record = tuple[int, dict[str, Any]]  # with its line
type Path = tuple[str, ...]
REST = "__rest"  # as a name to select: the columns that are not selected, as one
_PANDAS_INDEX = "__index_level_0__"  # the row numbers that it saves with a filtered frame
_ROWS_AT_ONCE = 2048


@dataclass
class FileReader(ABC):
    """Reads a file in parts that tasks can take separately, or many small files as one.

    Frames have the file's own names, and `LINE`. Rows that are left out go on the accounts.
    """

    files: list[InputFile]
    options: InputOptions
    parts: list[Any] = field(default_factory=list)
    paths: dict[str, Path] = field(default_factory=dict)  # by name; nested names have dots
    containers: set[str] = field(default_factory=set)  # the names of objects and lists
    detected: dict[tuple[str, str], Any] = field(default_factory=dict)  # such as of its date order
    lacks: tuple[str, ...] = ()  # roles that only some of its rows can do without
    members: tuple[str, ...] = ()  # how a value spells and orders its columns, if not as it does

    takes: ClassVar[tuple[str, ...]] = ()  # the reading options that bear on it
    declares_columns: ClassVar[bool] = True  # or else rows may lack some

    @property
    def size(self) -> int:
        """Roughly the bytes of its rows."""
        return sum(file.size for file in self.files)

    @property
    def commas_likely(self) -> bool:
        """As the decimal mark."""
        return False

    @abstractmethod
    def survey(self, columns: Sequence[Column]) -> None:
        """Learn the file's layout, its `parts` and its `paths`."""

    @abstractmethod
    def frames(self, part: Any, accounts: Accounts, names: list[str] | None = None) -> Frames:
        """Frames with at least these outermost columns, or else all."""

    def advice(self) -> str:
        """What else to try when a column is not found."""
        if (unnest := self.options.unnest) and not any(f"{unnest}." in n for n in self.paths):
            return f". --unnest found no list of objects in {unnest!r}"
        if self.containers and not self.options.own_input:
            return (
                ". Name a field of an object with a dot. For a list of events or items within each "
                "row, give --unnest LIST, or --unnest LIST.LIST for one within another"
            )
        return ""

    def find_more_paths(self, names: Iterable[str]) -> None:  # noqa: B027 (few files have more)
        """Look for these names in the rows that the survey did not see."""

    def sample(self, names: Mapping[str, Kind]) -> pl.DataFrame:
        """Some first rows."""
        frames = self.select(self.parts[0], Accounts(len(self.files)), names)
        return next((frame for frame in frames if len(frame)), pl.DataFrame()).head(2_000)

    def select(
        self,
        part: Any,
        accounts: Accounts,
        names: Mapping[str, Kind],
        taken: Set[str] = frozenset(),
    ) -> Frames:
        """Frames of just these columns, which may be nested. `REST` lacks those `taken`."""
        paths = {name: self.paths[name] for name in names if name in self.paths}
        outermost = None if REST in names else list(dict.fromkeys(p[0] for p in paths.values()))
        for frame in self.frames(part, accounts, outermost):
            columns = {name: at(frame, path) for name, path in paths.items()}
            if REST in names:
                others = frame.drop(
                    LINE, *(name for name in paths.keys() & taken if len(paths[name]) == 1)
                )
                others = others.drop(_PANDAS_INDEX, strict=False)
                others = others.with_columns(**self.constants(frame[LINE], accounts, taken))
                if self.members:
                    others = in_order(respelled(others, self.members), self.members)
                columns[REST] = others.to_struct() if others.width else nulls(len(frame))
            yield pl.DataFrame(columns | {LINE: frame[LINE]})

    def records(self, part: Any, accounts: Accounts) -> Iterator[Iterable[Record]]:
        """The rows as dicts, some at a time. This counts them as used."""
        for frame in self.frames(part, accounts):
            lines = frame.drop_in_place(LINE)
            accounts.use(lines)
            frame = frame.with_columns(**self.constants(lines, accounts))
            yield records_of(frame, lines)

    def constant_names(self) -> list[str]:
        names = dict.fromkeys(name for file in self.files for name in file.constants)
        return [name for name in names if name not in self.paths]

    def constants(
        self, lines: pl.Series, accounts: Accounts, but: Iterable[str] = ()
    ) -> dict[str, pl.Series]:
        """The columns that the files' folders stand for."""
        return {
            name: _typed([file.constants.get(name) for file in self.files])[accounts.file_of(lines)]
            for name in self.constant_names()
            if name not in but
        }

    def learn_paths(self, frame: pl.DataFrame, above: Path = ()) -> None:
        """From some rows. Those of a map are the keys that it has there."""
        for column in frame:
            path = (*above, column.name)
            name = ".".join(path)
            self.paths[name] = path
            if column.dtype.is_nested() and not is_wrapper(column.dtype):
                self.containers.add(name)
            if column.dtype == pl.Struct:
                self.learn_paths(column.struct.unnest(), path)
            elif isinstance(column.dtype, pl.Map) and column.dtype.key == pl.String:
                keys = column.map.keys().explode(empty_as_null=False).drop_nulls()
                known = keys.unique(maintain_order=True).head(1_000)
                self.learn_paths(pl.DataFrame({key: column.map.get(key) for key in known}), path)


def at(frame: pl.DataFrame, path: Path) -> pl.Series:
    column = frame.get_column(path[0])
    for step in path[1:]:
        column = column.map.get(step) if column.dtype == pl.Map else column.struct[step]
    return column


def unnested(frame: pl.DataFrame, name: str | None) -> pl.DataFrame:
    """A row for each entry of a list, with that entry in the list's place. Other rows stay."""
    path = (name,) if name in frame.columns else tuple(str(name).split("."))
    if len(path) > 1 and frame.schema.get(path[0]) == pl.List:
        frame = unnested(frame, path[0])
    try:
        lists = at(frame, path) if name else None
    except pl.exceptions.PolarsError, KeyError:
        lists = None
    if lists is None or lists.dtype == pl.Null:
        return frame
    if lists.dtype not in (pl.List, pl.Array):
        raise InputError(f"--unnest takes a list, and {name!r} is a {lists.dtype}")
    rows = frame.with_columns(__entry=lists).explode("__entry", empty_as_null=True)
    column = rows.drop_in_place("__entry")
    for depth in range(len(path) - 1, 0, -1):
        column = (
            at(rows, path[:depth])
            .struct.unnest()
            .with_columns(column.alias(path[depth]))
            .to_struct()
        )
    return rows.with_columns(column.alias(path[0]))


def records_of(frame: pl.DataFrame, lines: pl.Series) -> Iterator[Record]:
    """The rows as dicts. They are made a few at a time, so that they stay in the cache."""
    names = list(map(sys.intern, frame.columns))

    def some_from(at: int) -> list[Record]:
        numbers, *columns = (each.slice(at, _ROWS_AT_ONCE).to_list() for each in (lines, *frame))
        return numbered_dicts(numbers, names, columns)

    return chain.from_iterable(map(some_from, range(0, len(lines), _ROWS_AT_ONCE)))


def numbered(frame: pl.DataFrame, first: int) -> pl.DataFrame:
    return frame.with_columns(pl.int_range(first, first + len(frame), eager=True).alias(LINE))


def _typed(values: list[Any]) -> pl.Series:
    return nulls(len(values)) if (column := pl.Series(values)).dtype == pl.Null else column


def nulls(rows: int) -> pl.Series:
    return pl.repeat(None, rows, dtype=pl.String, eager=True)
