"""What the readers of line-based files share."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from ...memory import CHUNK
from ...tally import Tally
from ..text import Chunk, Packing, after_last_line, chunks, open_text, without_bom
from .reader import Reader

_CHUNKS_A_PART = 3


class Part(NamedTuple):
    start: int
    size: int | None  # None: to the end
    line: int


@dataclass
class TextReader(Reader):
    packing: Packing

    @property
    def size(self) -> int:
        return self.file.size * (4 if self.packing.compression else 1)

    def survey(self) -> list[Part]:
        head = self.head()
        start = self.learn(without_bom(head)) + len(head) - len(without_bom(head))
        parts = [Part(start, None, 1 + head.count(b"\n", 0, start))]
        if not any(self.packing) and self.file.size > _CHUNKS_A_PART * CHUNK:
            for number, chunk in enumerate(self.chunks(parts[0])):
                if number and number % _CHUNKS_A_PART == 0:
                    parts[-1] = parts[-1]._replace(size=start - parts[-1].start)
                    parts.append(Part(start, None, chunk.line))
                start += len(chunk.data)
        return parts

    def head(self) -> bytes:
        """The file's first whole lines."""
        with open_text(self.file, self.packing) as read:
            head = read(1 << 16)
            if more := read(1 << 16):
                head += more
                return head[: after_last_line(head) or None]
            return head

    def learn(self, head: bytes) -> int:
        """Learn the layout from the first lines, and return where the rows start."""
        return 0

    def cut(self, data: bytes) -> int:
        return after_last_line(data)

    def chunks(self, part: Part) -> Iterator[Chunk]:
        with open_text(self.file, self.packing, part.start) as read:
            yield from chunks(read, part.line, self.cut, part.size)

    def frames(self, part: Part, tally: Tally, scratch: str) -> Iterator[pl.DataFrame]:
        return (self.parse(chunk, tally) for chunk in self.chunks(part))

    @abstractmethod
    def parse(self, chunk: Chunk, tally: Tally) -> pl.DataFrame: ...
