"""What the readers of line-based files share."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl

from ...errors import InputError
from ...options import InputOptions
from ...rows.memory import CHUNK
from ..accounts import Accounts
from ..columns import Column, Kind
from ..file import FileError, InputFile, naming
from ..text import (
    HEAD,
    Chunk,
    after_last_line,
    chunks,
    encoding_error,
    open_text,
    with_last_newline,
)
from .reader import FileReader, numbered

_CHUNKS_A_PART = 3
_SMALL_TEXT = 1 << 20
_SAMPLED_FILES = 20


class Stretch(NamedTuple):
    start: int
    size: int | None  # None: to the end
    line: int


@dataclass
class TextReader(FileReader):
    is_plain: bool = True
    header: bytes = b""  # all that precedes the rows
    sample_size: int | None = None  # of whole records at the start, if the file has more

    takes: ClassVar[tuple[str, ...]] = ("encoding",)

    @property
    def size(self) -> int:
        return super().size * (1 if self.is_plain else 4)

    def survey(self, columns: Sequence[Column]) -> None:
        with open_text(self.files[0], self.options) as text:
            head, is_whole, self.is_plain = text.read(HEAD), not text.read(1), text.is_plain
        self.header = head[
            : self.learn(head if is_whole else head[: after_last_line(head) or None], columns)
        ]
        start = len(self.header)
        self.sample_size = None if is_whole else self.cut(head[start:]) or None
        self.parts = parts = [Stretch(start, None, 1 + self.header.count(b"\n"))]
        if self.is_plain and self.files[0].size > _CHUNKS_A_PART * CHUNK:
            for number, chunk in enumerate(self.chunks(parts[0], Accounts())):
                if number and number % _CHUNKS_A_PART == 0:
                    parts[-1] = parts[-1]._replace(size=start - parts[-1].start)
                    parts.append(Stretch(start, None, chunk.line))
                start += len(chunk.data)

    @abstractmethod
    def learn(self, head: bytes, columns: Sequence[Column]) -> int:
        """Learn the layout from the first lines, and return where the rows start."""

    def cut(self, data: bytes) -> int:
        """Where the last whole record ends."""
        return after_last_line(data)

    def admits(self, text: bytes) -> bool:
        """Whether a small file's rows read the same behind this one's as they do alone."""
        return text.startswith(self.header)

    def sample(self, names: Mapping[str, Kind]) -> pl.DataFrame:
        first = self.parts[0]._replace(size=self.sample_size)
        return FileReader.sample(
            replace(self, files=self.files[:_SAMPLED_FILES], parts=[first]), names
        )

    def chunks(self, part: Stretch, accounts: Accounts) -> Iterator[Chunk]:
        if len(self.files) == 1:
            with open_text(self.files[0], self.options, part.start) as text:
                yield from chunks(text.read, part.line, self.cut, part.size)
            return
        bodies = []
        for file in self.files:
            with naming(file):
                bodies.append(with_last_newline(small_text(file, self.options)[part.start :]))
        accounts.starts = np.cumsum([0, *(body.count(b"\n") for body in bodies[:-1])])
        accounts.shifts = (part.line - accounts.starts).tolist()
        if data := b"".join(bodies):
            yield Chunk(data, 0)

    def fail(self, line: int, accounts: Accounts, error: Callable[[str], object]) -> InputError:
        """An error about a line, which names that line's own file."""
        file, line = accounts.place_of(line)
        return FileError(f"{self.files[file].origin}: {error(f'line {line:,}')}")

    def encoding_error(self, place: str) -> InputError:
        return encoding_error(place, self.options)


def small_text(file: InputFile, options: InputOptions) -> bytes:
    """All of a file's text. It is cut past a size at which `is_small` is false."""
    with open_text(file, options) as text:
        return text.read(_SMALL_TEXT + 1)


def is_small(text: bytes) -> bool:
    return len(text) <= _SMALL_TEXT


def lines_of(chunk: Chunk) -> pl.DataFrame:
    # With a line in front, Polars can't mistake the first bytes for an archive's.
    return numbered(pl.read_lines(b"\n" + chunk.data, name="line").slice(1), chunk.line)
