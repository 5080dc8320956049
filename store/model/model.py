"""Each kind of list, as a recipe for the ranker."""

import threading
from collections.abc import Callable, Set
from typing import NamedTuple

from ..contents import Serving
from ..limits import MAX_KEY_BYTES
from ..table.file import TableFile
from . import keys
from .ranker import Ranker
from .records import NEIGHBOURS, TOGETHER, ModelRecords
from .selection import NOTHING_HIDDEN, Hidden, Selections, Where

Listed = tuple[bytes, bytes]  # where a list came from, and its entries as JSON
PERSONAL, ITEMS, POPULAR = b"personal", b"items", b"popular"
_BESIDE_CLICKS = 0.25  # the most that fashion or habit weighs, lest it drown what was just clicked
_ALIKE = 20_000  # of each facet of a new item, the most popular that are looked at
_FADING = [0.5 ** min(back, 20) for back in range(1_000)]


class Wanted(NamedTuple):
    """A request's arguments."""

    n: int | None = None
    offset: int = 0
    exclude: Set[bytes] = frozenset()
    where: Where = ()
    explain: bool = False
    items: tuple[bytes, ...] = ()  # today's clicks, oldest first; or a cart


class Model:
    """Threads may share it. Its scratch memory is set up at the first list that is scored."""

    def __init__(self, files: list[TableFile], serving: Serving) -> None:
        self.serving, self._records = serving, ModelRecords(files, serving.items)
        self.tables = self._records.tables
        self._selections, self._lock = Selections(self._records), threading.Lock()
        self._ranker: Ranker | None = None

    def listed(
        self, recipe: Recipe, subject: bytes, wanted: Wanted, hidden: Hidden = NOTHING_HIDDEN
    ) -> Listed:
        serving, records = self.serving, self._records
        end = min(wanted.offset + (wanted.n or serving.top), serving.longest)
        with self._lock:
            # It is taken away meanwhile, so that a failure leaves no half-summed list behind.
            ranker = self._ranker or Ranker(records, serving.longest, serving.has_groups)
            self._ranker, ranker.explains = None, wanted.explain
            allowed, ranking = self._selections.of(wanted.where, hidden)
            source, blend, is_padded = recipe(self, ranker, subject, wanted.items)
            for item in wanted.exclude:
                if (number := records.number(item)) >= 0:
                    ranker.bar(number)
            is_own, entries = ranker.finish(
                allowed if wanted.where or hidden.items else None,
                ranking if is_padded else b"",
                blend,
                wanted.offset,
                end,
            )
            self._ranker = ranker
        return source if is_own or not is_padded else POPULAR, entries

    def for_user(self, ranker: Ranker, user: bytes, clicks: tuple[bytes, ...]) -> Scoring:
        known = self._barring(ranker, clicks)
        if not (has_history := bool(user) and ranker.start_history(user)) and not known:
            return self.popular(ranker, user, clicks)
        if not has_history:
            for back, item in enumerate(reversed(known)):
                ranker.add(NEIGHBOURS, item, _FADING[back])
            ranker.rescale()
            return ITEMS, 0, True
        ranker.bar_history()
        ranker.add_history()
        ranker.rescale()
        blend, repeat = self.serving.blend, self.serving.repeat
        if known:
            for back, item in enumerate(reversed(known)):
                ranker.add_click(item, _FADING[back])
            ranker.rescale()
            blend, repeat = min(blend, _BESIDE_CLICKS), min(repeat, _BESIDE_CLICKS)
        if repeat:
            ranker.add_purchases(repeat)
        return PERSONAL, blend, True

    def similar(self, ranker: Ranker, item: bytes, _: tuple[bytes, ...]) -> Scoring:
        known = self._barring(ranker, (item,))
        if new := len(item) + 2 <= MAX_KEY_BYTES and self.tables.get(keys.NEW_ITEM + item):
            from msgspec import json  # here, as it would add a seventh to `nightkv get`

            group, *facets = json.decode(new)
            if group is not None:
                ranker.bar_group(group)
            for facet in facets:
                ranker.add_members(facet.encode(), _ALIKE)
            return ITEMS, 0.5, True  # so popularity decides only among those that share as many
        if not known:
            return self.popular(ranker, item, ())
        ranker.add_alike(known[0])
        ranker.rescale()
        return ITEMS, 0, True

    def together(self, ranker: Ranker, _: bytes, cart: tuple[bytes, ...]) -> Scoring:
        if len(cart) == 1 and (not self.serving.has_orders or self._records.number(cart[0]) < 0):
            return self.similar(ranker, cart[0], ())
        kind = TOGETHER if self.serving.has_orders else NEIGHBOURS
        if not (known := self._barring(ranker, cart, kind)):
            return self.popular(ranker, b"", ())
        for item in sorted(known):
            ranker.add(kind, item, 1)
        ranker.rescale()
        return ITEMS, 0, True

    def again(self, ranker: Ranker, user: bytes, _: tuple[bytes, ...]) -> Scoring:
        if ranker.start_history(user):
            ranker.add_purchases(1)
        return PERSONAL, 0, False

    def popular(self, ranker: Ranker, subject: bytes, _: tuple[bytes, ...]) -> Scoring:
        return POPULAR, 1, True

    def _barring(
        self, ranker: Ranker, items: tuple[bytes, ...], kind: int = NEIGHBOURS
    ) -> list[int]:
        """The known items' numbers, each where it came last. None of them is recommended."""
        numbers = [n for item in reversed(items) if (n := self._records.number(item)) >= 0]
        for number in numbers:
            self._records.expect(kind, number)
            ranker.bar_variants(number)
        return list(dict.fromkeys(numbers))[::-1]


Scoring = tuple[bytes, float, bool]  # the source, the weight of popularity, and whether to pad
Recipe = Callable[[Model, Ranker, bytes, tuple[bytes, ...]], Scoring]
