import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ..store.gates.gates import Gates
from ..store.retention.pruning import Retention

type PathLike = str | os.PathLike[str]
type Sources = PathLike | Sequence[PathLike] | Mapping[str, PathLike | Sequence[PathLike]]
type Escapes = Literal["backslash", "quoted", "none"]

PLACEHOLDERS = ("NULL", "null", "\\N", "\\\\N", "undefined", "(not set)")


@dataclass(frozen=True)
class InputOptions:
    """How to read files. What is None is found out from each file, or refused as ambiguous."""

    format: str | None = None
    separator: str | None = None
    quotes: Literal["csv", "none"] | None = None  # whether a quote starts a quoted field
    columns: tuple[str, ...] | None = None  # the names, for files without a header
    encoding: str | None = None  # UTF-8 if None
    unnest: str | None = None  # a list, each of whose entries is a row
    item_pattern: str | None = None  # its group takes `item` from an access log's path
    time_format: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    decimal_mark: Literal[".", ","] | None = None
    placeholders: tuple[str, ...] | None = None  # for no value; by default `PLACEHOLDERS`, in IDs
    max_malformed: float = 0.01  # as a share of each file's rows
    own_input: str | None = None  # the named input, if these options are that one's alone
    escapes: Escapes | None = None  # where a backslash escapes
    likely_mark: Literal[".", ","] | None = None  # the decimal mark, if a file leaves it open

    def flag(self, option: str) -> str:
        """As a message should spell it: `--encoding`, say, or `--catalogue-encoding`."""
        if not self.own_input:
            return f"--{option}"
        return f"--{self.own_input}-{'header' if option == 'columns' else option}"


@dataclass(frozen=True)
class BuildOptions:
    version: str | None = None
    onto: str | None = None  # "live", or its name: the job's rows are changes to that version
    reading: InputOptions = field(default_factory=InputOptions)
    compress: bool = False
    partitions: int = 256  # the most tasks that a shuffle is spread over

    engine: Literal["local", "spark"] = "local"
    spark: Any = None  # a master's URL, or a SparkSession
    workers: int | None = None
    memory: str | int = "2GB"
    cache: bool = True
    work_dir: str | None = None

    publish: bool = True
    force: bool = False
    gates: Gates = field(default_factory=Gates)
    retention: Retention = field(default_factory=Retention)


def by_name(inputs: Sources) -> dict[str, list[str]]:
    named = inputs if isinstance(inputs, Mapping) else {"": inputs}
    return {
        name: [os.fspath(s) for s in ([given] if isinstance(given, str | os.PathLike) else given)]
        for name, given in named.items()
    }
