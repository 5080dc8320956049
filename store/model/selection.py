"""Which items a request's filters, and the store of hidden items, let through."""

from collections.abc import Iterable
from typing import NamedTuple

import cython
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, Uints, i64

from . import keys
from .records import ModelRecords

Where = tuple[bytes, ...]  # each is FACET:VALUE
_KEPT_BYTES = 32 << 20


class Hidden(NamedTuple):
    fingerprint: str
    items: frozenset[bytes]


NOTHING_HIDDEN = Hidden("", frozenset())


# A flag for each item; and the allowed items' numbers, most popular first.
Selection = tuple[bytearray, bytes]


@cython.cclass
class Selections:
    """The latest are kept, as a shop has only so many kinds of page."""

    _records: ModelRecords
    _kept: dict[tuple[str, Where], Selection]
    _size: i64

    def __init__(self, records: ModelRecords) -> None:
        self._records = records
        self._kept = {}

    @cython.cfunc
    def of(self, where: Where, hidden: Hidden) -> Selection:
        key = hidden.fingerprint, where
        selection = self._kept.get(key)
        if selection is None:
            selection = self._filtered(where, hidden) if where else self._without(hidden.items)
            if key not in self._kept:  # else another thread was quicker
                self._size += _size_of(where, selection)
                self._make_room((hidden.fingerprint, ()))
                self._kept[key] = selection
        return selection

    def _make_room(self, unfiltered: tuple[str, Where]) -> None:
        """The one without a filter goes last: it is the dearest to make, and all others need it."""
        while self._size > _KEPT_BYTES and self._kept:
            oldest = next((key for key in self._kept if key != unfiltered), unfiltered)
            self._size -= _size_of(oldest[1], self._kept.pop(oldest))

    def _without(self, items: Iterable[bytes]) -> Selection:
        allowed = bytearray(b"\1") * self._records.items
        for item in items:
            number = self._records.number(item)
            if number >= 0:
                allowed[number] = 0
        return allowed, _among(self._members(keys.RANKING), allowed)

    def _filtered(self, where: Where, hidden: Hidden) -> Selection:
        """Values of one facet are alternatives, and different facets must all hold."""
        allowed, ranking = self.of((), hidden)
        for facet in {each.partition(b":")[0] for each in where}:
            before = allowed
            allowed = bytearray(len(before))
            values = {each for each in where if each.partition(b":")[0] == facet}
            for value in values:
                members = self._members(keys.facet_key(value))
                _carry_over(members, before, allowed)
            if len(values) == 1 and len(members) < len(ranking):
                ranking = members  # which are in the same order
        return allowed, _among(ranking, allowed)

    def _members(self, key: bytes) -> bytes:
        members, count = self._records.members(key)
        copy: bytes = cython.cast(Bytes, members)[: 4 * count]
        return copy


def _size_of(where: Where, selection: Selection) -> int:
    conditions = sum(map(len, where)) + 100 * len(where)
    return sum(map(len, selection)) + conditions + 500


@cython.cfunc
def _carry_over(members: bytes, source: bytearray, target: bytearray) -> None:
    numbers = cython.cast(Uints, raw.address(members))
    before = raw.address(source)
    after = raw.address(target)
    for at in range(len(members) // 4):
        after[numbers[at]] = before[numbers[at]]


@cython.cfunc
def _among(ranking: bytes, allowed: bytearray) -> bytes:
    numbers = cython.cast(Uints, raw.address(ranking))
    flags = raw.address(allowed)
    memory = bytearray(len(ranking) + 4)
    kept = cython.cast(Uints, raw.address(memory))
    count: i64 = 0
    for at in range(len(ranking) // 4):
        kept[count] = numbers[at]
        count += flags[numbers[at]]
    copy: bytes = raw.address(memory)[: 4 * count]
    return copy
