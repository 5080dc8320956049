"""Each kind of list, as a recipe for the ranker."""

from collections.abc import Callable, Iterable
from typing import Any

import cython
from cython.cimports.nightkv.store.table.raw import i64

from ..limits import MAX_KEY_BYTES
from ..table.file import TableFile
from ..table.lookup import Shards
from ..version.contents import Serving
from . import keys
from .ranker import Ranker
from .records import NEIGHBOURS, TOGETHER, ModelRecords
from .selection import Hidden, Selections

Listed = tuple[bytes, bytes]  # where a list came from, and its entries as JSON
Scoring = tuple[bytes, float, bool]  # the source, the weight of popularity, and whether to pad
Recipe = Callable[["Model", Ranker, bytes, tuple[bytes, ...]], Scoring]
PERSONAL, ITEMS, POPULAR = b"personal", b"items", b"popular"
_BESIDE_CLICKS = 0.25  # the most that fashion or habit weighs, lest it drown what was just clicked
_ALIKE = 20_000  # of each facet of a new item, the most popular that are looked at
_FADING = cython.declare(list, [0.5 ** min(back, 20) for back in range(1_000)])
_FAR = cython.declare(object, 1 << 40)  # past the end of any list


@cython.cclass
class Wanted:
    """A request's arguments."""

    n = cython.declare(i64, visibility="readonly")  # 0 for as many as a stored list has
    offset = cython.declare(i64, visibility="readonly")
    exclude = cython.declare(frozenset, visibility="readonly")
    where = cython.declare(tuple, visibility="readonly")
    explain = cython.declare(cython.bint, visibility="readonly")
    items = cython.declare(tuple, visibility="readonly")  # today's clicks, oldest first; or a cart

    def __init__(
        self,
        n: Any = None,
        offset: Any = 0,
        exclude: Iterable[bytes] = (),
        where: Iterable[bytes] = (),
        explain: Any = False,
        items: Iterable[bytes] = (),
    ) -> None:
        self.n = min(n or 0, _FAR)
        self.offset = min(offset, _FAR)
        self.exclude = frozenset(exclude)
        self.where = tuple(where)
        self.explain = explain
        self.items = tuple(items)

    def with_item(self, item: bytes) -> Wanted:
        items = (*self.items, item)
        return Wanted(self.n, self.offset, self.exclude, self.where, self.explain, items)


@cython.cclass
class Model:
    """Threads may share it. Its scratch memory is set up at the first list that is scored."""

    serving = cython.declare(object, visibility="readonly")
    tables = cython.declare(Shards, visibility="readonly")
    top: i64  # entries of a stored list
    facet_prefixes: tuple[bytes, ...]  # with which a condition may start
    _longest: i64
    _records: ModelRecords
    _selections: Selections
    _ranker: Ranker | None

    def __init__(self, files: list[TableFile], serving: Serving) -> None:
        self.serving = serving
        self.top = serving.top
        self.facet_prefixes = tuple([f"{facet}:".encode() for facet in serving.facets])
        self._longest = serving.longest
        self._records = ModelRecords(files, serving.items)
        self.tables = self._records.tables
        self._selections = Selections(self._records)

    @cython.ccall
    def listed(self, recipe: Recipe, subject: bytes, wanted: Wanted, hidden: Hidden) -> Listed:
        end = min(wanted.offset + (wanted.n or self.top), self._longest)
        # It is taken away meanwhile. So another thread makes one of its own, and a failure leaves
        # no half-summed list behind.
        ranker, self._ranker = self._ranker, None
        if ranker is None:
            ranker = Ranker(self._records, self._longest, self.serving.has_groups)
        ranker.explains = wanted.explain
        allowed, ranking = self._selections.of(wanted.where, hidden)
        source, blend, is_padded = recipe(self, ranker, subject, wanted.items)
        for item in wanted.exclude:
            number = self._records.number(item)
            if number >= 0:
                ranker.bar(number)
        if wanted.where or hidden.items:
            ranker.keep_only(allowed)
        padding = ranking if is_padded else b""
        is_own, entries = ranker.finish(padding, blend, min(wanted.offset, end), end)
        self._ranker = ranker
        return source if is_own or not is_padded else POPULAR, entries

    def for_user(self, ranker: Ranker, user: bytes, clicks: tuple[bytes, ...]) -> Scoring:
        known = self._barring(ranker, clicks, NEIGHBOURS)
        history = self._records.history(user) if user else None
        if history is None and not known:
            return self.popular(ranker, user, clicks)
        if history is None:
            for back, item in enumerate(reversed(known)):
                ranker.add(NEIGHBOURS, item, _FADING[back])
            ranker.rescale()
            return ITEMS, 0, True
        ranker.add_history(history)
        ranker.rescale()
        blend, repeat = self.serving.blend, self.serving.repeat
        if known:
            for back, item in enumerate(reversed(known)):
                ranker.add_click(item, _FADING[back])
            ranker.rescale()
            blend, repeat = min(blend, _BESIDE_CLICKS), min(repeat, _BESIDE_CLICKS)
        if repeat:
            ranker.add_purchases(history, repeat)
        return PERSONAL, blend, True

    def similar(self, ranker: Ranker, item: bytes, _: tuple[bytes, ...]) -> Scoring:
        known = self._barring(ranker, (item,), NEIGHBOURS)
        new = self.tables.get(keys.NEW_ITEM + item) if len(item) + 2 <= MAX_KEY_BYTES else None
        if new:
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
        history = self._records.history(user)
        if history is not None:
            ranker.add_purchases(history, 1)
        return PERSONAL, 0, False

    def popular(self, ranker: Ranker, subject: bytes, _: tuple[bytes, ...]) -> Scoring:
        return POPULAR, 1, True

    @cython.cfunc
    def _barring(self, ranker: Ranker, items: tuple[bytes, ...], kind: i64) -> list[int]:
        """The known items' numbers, each where it came last. None of them is recommended."""
        numbers = []
        for item in reversed(items):
            number = self._records.number(item)
            if number >= 0 and number not in numbers:
                numbers.append(number)
                self._records.prefetch(kind, number)
                ranker.bar_variants(number)
        numbers.reverse()
        return numbers
