"""A data frame that a program gave, read as a file's rows are."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from ...rows.batches import Frames
from ..accounts import Accounts
from ..columns import Column
from .reader import FileReader, numbered


@dataclass
class InMemory(FileReader):
    """Its parts are the frames themselves."""

    def survey(self, columns: Sequence[Column]) -> None:
        self.learn_paths(self.parts[0].head(1_000))

    def frames(
        self, part: pl.DataFrame, accounts: Accounts, names: list[str] | None = None
    ) -> Frames:
        yield numbered(part, 1)
