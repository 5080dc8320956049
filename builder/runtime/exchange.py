from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any

from ..rows.batches import stacked
from .shuffle import Partition
from .spill import Piece, Span
from .task import Output


class Exchange:
    """A finished stage's output. The engine drops the data when nothing refers to this any more."""

    def __init__(self, outputs: list[Output], parents: tuple[Exchange, ...] = ()) -> None:
        self.outputs = outputs
        self.parents = parents  # those whose data this one borrows
        self.pieces = [piece for output in outputs for piece in output.pieces]
        self.schema = stacked(output.schema for output in outputs)
        self.rows = sum(piece.rows for piece in self.pieces)
        self.value_types: set[Any] = set().union(*(output.tally.value_types for output in outputs))
        self.results = [each.tally.result for each in outputs if each.tally.result is not None]
        self.size = sum(piece.size for piece in self.pieces)

    def whole(self) -> Partition:
        return Partition(self.schema, self.pieces, Span())

    def by_task(self) -> list[Partition]:
        filled = [output.pieces for output in self.outputs if output.pieces]
        return [Partition(self.schema, pieces, Span()) for pieces in filled or [[]]]

    def by_span(self, spans: Sequence[Span]) -> list[Partition]:
        if all(piece.span == Span() for piece in self.pieces):  # as on Spark: one list will do
            return [Partition(self.schema, self.pieces, span) for span in spans]
        lows, highs = [span.low for span in spans], [span.high for span in spans]
        shares: list[list[Piece]] = [[] for _ in spans]
        for piece in self.pieces:
            first, last = bisect_right(highs, piece.span.low), bisect_left(lows, piece.span.high)
            for share in shares[first:last]:
                share.append(piece)
        return [Partition(self.schema, *share) for share in zip(shares, spans, strict=True)]
