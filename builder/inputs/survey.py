"""A first look at an input's files: their formats and layouts, and how to share them out."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..options import InputOptions
from ..rows.memory import CHUNK
from .columns import Column, Pick
from .evidence import Candidate, candidates_of
from .file import InputFile, naming
from .formats import ending_of, reader_for
from .formats.json_records import Json
from .formats.line_based import TextReader, is_small, small_text
from .formats.reader import FileReader

_SMALL_FILE, _USUAL_BUNDLE = 256 << 10, CHUNK // 2
_FILES_A_BUNDLE = {100: 1, 500: 32, math.inf: 400}  # on average, by how many there are


@dataclass(frozen=True)
class Bundle:
    """The files that one task surveys: a large one, or many small ones."""

    files: list[InputFile]

    @property
    def identity(self) -> object:
        return [
            (file.checksum, ending_of(file), file.constants, file.format) for file in self.files
        ]


class Surveyed(NamedTuple):
    reader: FileReader
    candidates: dict[str, list[Candidate]]  # by role
    files: int  # how many of the bundle's are the reader's


class Portion(NamedTuple):
    reader: FileReader
    part: Any
    picks: dict[str, Pick]


@dataclass(frozen=True)
class Split:
    """What one map task reads: a part of a large file, or a bundle."""

    input: str
    portions: list[Portion]
    sample: int | None = None  # read only this many rows

    @property
    def files(self) -> list[InputFile]:
        return [file for portion in self.portions for file in portion.reader.files]

    @property
    def size(self) -> int:
        return sum(reader.size // len(reader.parts) for reader, _, _ in self.portions)

    @property
    def place(self) -> str:
        first, *others = self.files
        return first.origin + (f" or one of the {len(others):,} files after it" if others else "")

    @property
    def identity(self) -> object:
        """All that decides which rows this gives. The files' names and ages do not."""
        layouts = [
            (
                replace(reader, files=[], containers=set(), parts=[], detected={}),
                len(reader.files),
                *rest,
            )
            for reader, *rest in self.portions
        ]
        return Bundle(self.files).identity, layouts


def bundles_of(files: list[InputFile]) -> Iterator[Bundle]:
    """Where a bundle ends depends on content, so that a new file leaves the others as they were."""
    usual = next(length for most, length in _FILES_A_BUNDLE.items() if len(files) <= most)
    bundle: list[InputFile] = []
    size = 0
    for file in files:
        is_alone = file.size > _SMALL_FILE
        if bundle and (is_alone or size + file.size > CHUNK or len(bundle) == 4 * usual):
            yield Bundle(bundle)
            bundle, size = [], 0
        bundle.append(file)
        size += file.size
        draw = zlib.crc32(file.checksum.encode()) / 2**32
        if is_alone or draw < max(1 / usual, file.size / _USUAL_BUNDLE):
            yield Bundle(bundle)
            bundle, size = [], 0
    if bundle:
        yield Bundle(bundle)


def survey(
    bundle: Bundle, options: InputOptions, columns: Sequence[Column] | None
) -> list[Surveyed]:
    """`columns` is empty for whole rows as frames, and None for records.

    The result names no file, so that it still holds for the same content under other names.
    """
    surveyed = []
    for reader in _readers(bundle.files, options, columns or ()):
        with naming(reader.files[0]):
            if columns == () and isinstance(reader, Json):
                reader.learn_schema()
            candidates = candidates_of(reader, columns or ())
        surveyed.append(Surveyed(replace(reader, files=[]), candidates, len(reader.files)))
    return surveyed


def _readers(
    files: list[InputFile], options: InputOptions, columns: Sequence[Column]
) -> list[FileReader]:
    """Small text files of one layout share a reader, as starting a parser costs more than one."""
    readers: list[FileReader] = []
    reader, room = None, 0
    for file in files:
        with naming(file):
            text = small_text(file, options) if room and len(files) > 1 else None
            if (
                isinstance(reader, TextReader)
                and text is not None
                and len(text) <= room
                and _is_like(reader, file, text)
            ):
                reader.files.append(file)
                room -= len(text)
                continue
            reader = reader_for(file, options, columns)
            readers.append(reader)
            room = 0
            reader.survey(columns)
            if isinstance(reader, TextReader) and len(files) > 1:
                text = small_text(file, options)
                room = CHUNK if text and _is_like(reader, file, text) else 0
    return readers


def _is_like(reader: TextReader, file: InputFile, text: bytes) -> bool:
    first = reader.files[0]
    is_same_kind = (file.format, ending_of(file)) == (first.format, ending_of(first))
    return is_same_kind and is_small(text) and reader.admits(text)
