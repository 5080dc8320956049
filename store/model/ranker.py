"""Scores one list on the spot, from a history and the neighbours, and writes it as JSON."""

from typing import Any

from ..table import raw
from . import keys, scoring
from .records import ENTRY, ModelRecords, zeros

_BARRED, _LEAST_BLEND, _ENTRY = scoring.BARRED, scoring.LEAST_BLEND, ENTRY
_CLICK = -1  # among the rows to explain: neighbours, times their likeness
_HEADER = 8  # of a history: the counts of its sources and of its purchases
_ID_AT = len('{"item":')  # in an entry


class Ranker:
    """Bar items, add rows, `rescale`, then `finish`. It is for one thread at a time."""

    def __init__(self, records: ModelRecords, longest: int, has_groups: bool) -> None:
        self._records, self._has_groups, items = records, has_groups, records.items
        self._memory = zeros(4 * items), zeros(8 * items), zeros(8 * longest), zeros(80)
        self._sums = raw.floats(self._memory[0], 0, items + 1)
        self._touched = raw.uints(self._memory[1], 0, 2 * items + 1)
        self._heap, self._text = raw.longs(self._memory[2]), raw.octets(self._memory[3])
        records.array(keys.PRIOR)
        self._prior = raw.floats(records.map, records.at, items)
        records.array(keys.LIKENESS)
        self._likeness = raw.floats(records.map, records.at, items)
        records.array(keys.GROUPS)
        self._groups = raw.uints(records.map, records.at, items)
        self._found, self._best, self.explains = 0, 1.0, False
        self._barred: list[int] = []
        self._rows: list[tuple[int, int, float]] = []
        self._history: Any = None
        self._history_at = self._history_size = self._sources = self._purchases = 0

    def start_history(self, user: bytes) -> bool:
        """False if the model has none."""
        records = self._records
        if not records.find(keys.HISTORY + user):
            return False
        records.check(records.size >= _HEADER)
        counts = raw.uints(records.map, records.at, 2)
        self._sources, self._purchases = counts[0], counts[1]
        self._history, self._history_at, self._history_size = records.map, records.at, records.size
        records.check(_HEADER + 8 * (self._sources + self._purchases) <= records.size)
        records.check_items(records.at + _HEADER, self._sources)
        records.check_items(records.at + _HEADER + 8 * self._sources, self._purchases)
        return True

    def bar_history(self) -> None:
        start = _HEADER + 8 * (self._sources + self._purchases)
        count, at = (self._history_size - start) // 4, self._history_at + start
        self._records.map = self._history
        self._records.check_items(at, count)
        items = raw.uints(self._history, at, count)
        for place in range(count):
            self.bar(items[place])

    def add_history(self) -> None:
        at, count = self._history_at + _HEADER, self._sources
        items = raw.uints(self._history, at, count)
        weights = raw.floats(self._history, at + 4 * count, count)
        for place in range(count):
            self._records.expect(0, items[min(place + 2, count - 1)])
            self._add(0, items[place], weights[place])

    def add_purchases(self, weight: float) -> None:
        at, count = self._history_at + _HEADER + 8 * self._sources, self._purchases
        items = raw.uints(self._history, at, count)
        scores = raw.floats(self._history, at + 4 * count, count)
        self._add_row(items, scores, count, weight * self._best)

    def add(self, kind: int, item: int, weight: float) -> None:
        """An item's neighbours of one kind. A popular item's count for less."""
        self._records.seek(kind, item)
        self._add(kind, item, weight * raw.floats(self._records.map, self._records.at, 1)[0])

    def add_click(self, item: int, weight: float) -> None:
        """Its similar items. At a weight of 1, the first gets what the best had at `rescale`."""
        records = self._records
        count = records.seek(0, item)
        memory, best = bytearray(4 * count + 4), 1e-30
        items = raw.uints(records.map, records.at + 4, count)
        scores = raw.floats(records.map, records.at + 4 + 4 * count, count)
        alike = raw.floats(memory, 0, count)
        for at in range(count):
            alike[at] = max(1e-30, scores[at] * self._likeness[items[at]])
            best = max(best, alike[at])
        for at in range(count):
            alike[at] = max(1e-15, alike[at] / best)
        weight = max(1e-15, weight * self._best)
        if self.explains:
            self._rows.append((_CLICK, item, weight / best))
        self._add_row(items, alike, count, weight)

    def add_alike(self, item: int) -> None:
        """An item's neighbours, with fashion taken out again."""
        self._add(0, item, 1)
        for at in range(self._found):
            self._sums[self._touched[at]] *= self._likeness[self._touched[at]]

    def add_members(self, facet: bytes, most: int) -> None:
        """One for each of the most popular items that have a facet's value."""
        records = self._records
        records.find(keys.facet_key(facet))
        count = min(most, records.size // 4)
        records.check_items(records.at, count)
        ones = b"\0\0\x80\x3f" * count
        self._add_row(
            raw.uints(records.map, records.at, count), raw.floats(ones, 0, count), count, 1
        )

    def bar(self, item: int) -> None:
        self._sums[item] = _BARRED
        self._barred.append(item)

    def bar_variants(self, item: int) -> None:
        self.bar(item)
        if self._has_groups:
            self.bar_group(self._groups[item])

    def bar_group(self, group: int) -> None:
        records = self._records
        records.find(keys.GROUP % group)
        records.check_items(records.at, records.size // 4)
        members = raw.uints(records.map, records.at, records.size // 4)
        for place in range(records.size // 4):
            self.bar(members[place])

    def rescale(self) -> None:
        """Make the best sum so far count as 1. What a request filters out changes no score."""
        self._best = scoring.highest(self._sums, self._touched, self._found)

    def finish(
        self, allowed: Any, ranking: bytes, blend: float, start: int, end: int
    ) -> tuple[bool, bytes]:
        """Whether any of the entries from `start` to `end` is more than padding, and their JSON."""
        heap, sums, prior, groups = self._heap, self._sums, self._prior, self._groups
        if allowed is not None:
            self._keep_only(allowed)
        blend, grouped, padding = max(blend, _LEAST_BLEND), self._has_groups, len(ranking) // 4
        scoring.offer_scored(
            heap,
            end,
            sums,
            self._touched,
            self._found,
            1 / self._best,
            prior,
            blend,
            groups,
            grouped,
        )
        popular = raw.uints(ranking, 0, padding)
        scoring.offer_padding(heap, end, sums, popular, padding, prior, blend, groups, grouped)
        end, is_own = scoring.in_order(heap, end), False
        for at in range(start, end):
            self._records.expect(_ENTRY, scoring.item_of(heap[at]))
            is_own = is_own or sums[scoring.item_of(heap[at])] > 0
        rows = self._rows
        self._clear()
        reasons = self._reasons(rows, start, end) if self.explains else None
        parts = [b"["]
        for at in range(start, end):
            parts.append(self._entry(scoring.item_of(heap[at])))
            parts.append(self._score(heap[at]))
            if reasons:
                parts.append(reasons[at - start])
            parts.append(b"}," if at + 1 < end else b"}")
        parts.append(b"]")
        return is_own, b"".join(parts)

    def _add(self, kind: int, item: int, weight: float) -> int:
        records = self._records
        count = records.seek(kind, item)
        items = raw.uints(records.map, records.at + 4, count)
        scores = raw.floats(records.map, records.at + 4 + 4 * count, count)
        if self.explains:
            self._rows.append((kind, item, weight))
        return self._add_row(items, scores, count, weight)

    def _add_row(self, items: Any, scores: Any, count: int, weight: float) -> int:
        # A sound model lists no item twice, so only a damaged one could overrun `_touched`.
        self._records.check(max(self._found, count) <= self._records.items)
        self._sums[self._records.items] = weight  # a spare place, which makes it a float32
        weight = self._sums[self._records.items]
        self._found = scoring.add_row(
            self._sums, self._touched, self._found, items, scores, count, weight
        )
        return 0

    def _keep_only(self, allowed: Any) -> int:
        flags, kept = raw.octets(allowed), 0
        for at in range(self._found):
            item = self._touched[at]
            self._touched[kept] = item
            kept += flags[item]
            self._sums[item] *= flags[item]
        self._found = kept
        return 0

    def _clear(self) -> int:
        for at in range(self._found):
            self._sums[self._touched[at]] = 0
        for item in self._barred:
            self._sums[item] = 0
        self._found, self._best, self._barred, self._rows = 0, 1.0, [], []
        return 0

    def _reasons(self, rows: list[tuple[int, int, float]], start: int, end: int) -> list[bytes]:
        """For each entry, the item that gave it the most."""
        records, best = self._records, [(0.0, -1)] * (end - start)
        for at in range(start, end):
            self._sums[scoring.item_of(self._heap[at])] = 1 + at - start
        for kind, source, weight in rows:
            count = records.seek(max(0, kind), source)
            items = raw.uints(records.map, records.at + 4, count)
            scores = raw.floats(records.map, records.at + 4 + 4 * count, count)
            for at in range(count):
                if place := int(self._sums[items[at]]):
                    part = weight * scores[at] * (self._likeness[items[at]] if kind < 0 else 1)
                    best[place - 1] = max(best[place - 1], (part, source))
        for at in range(start, end):
            self._sums[scoring.item_of(self._heap[at])] = 0
        return [b"" if pair[1] < 0 else self._because(pair[1]) for pair in best]

    def _because(self, item: int) -> bytes:
        entry, at = self._entry(item), _ID_AT + 1
        while at < len(entry) and entry[at] != 34:  # "
            at += 2 if entry[at] == 92 else 1  # a backslash
        return b',"because":' + entry[_ID_AT : at + 1]

    def _entry(self, item: int) -> bytes:
        records = self._records
        size = records.seek(_ENTRY, item)
        return raw.copied(raw.address(records.map), records.at, records.at + size)

    def _score(self, rank: int) -> bytes:
        """In decimal, written from its last digit backwards."""
        digits, decimals, text, at = (
            scoring.digits_of(rank),
            scoring.decimals_of(rank),
            self._text,
            80,
        )
        while decimals > 1 and digits % 10 == 0:
            digits, decimals = digits // 10, decimals - 1
        while digits or decimals >= 0:
            at -= 1
            text[at] = 48 + digits % 10
            digits, decimals = digits // 10, decimals - 1
            if decimals == 0:
                at -= 1
                text[at] = 46
        return raw.copied(text, at, 80)
