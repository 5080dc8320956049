"""Which items a request's filters, and the store of hidden items, let through."""

from collections.abc import Iterable
from typing import NamedTuple

from ..table import raw
from . import keys
from .records import ModelRecords

Where = tuple[bytes, ...]  # each is FACET:VALUE
_KEPT_BYTES = 32 << 20


class Hidden(NamedTuple):
    fingerprint: str
    items: frozenset[bytes]


NOTHING_HIDDEN = Hidden("", frozenset())


class Selection(NamedTuple):
    allowed: bytearray  # a flag for each item
    ranking: bytes  # the allowed items' numbers, most popular first


class Selections:
    """The latest are kept, as a shop has only so many kinds of page."""

    def __init__(self, records: ModelRecords) -> None:
        self._records, self._size = records, 0
        self._kept: dict[tuple[str, Where], Selection] = {}

    def of(self, where: Where, hidden: Hidden) -> Selection:
        key = hidden.fingerprint, where
        if (known := self._kept.get(key)) is None:
            known = self._filtered(where, hidden) if where else self._without(hidden.items)
            self._size += _size_of(key[1], known)
            while self._size > _KEPT_BYTES and self._kept:
                # The one without a filter is the dearest to make, and all others need it.
                oldest = next((k for k in self._kept if k != (key[0], ())), (key[0], ()))
                self._size -= _size_of(oldest[1], self._kept.pop(oldest))
            self._kept[key] = known
        return known

    def _without(self, items: Iterable[bytes]) -> Selection:
        allowed = bytearray(b"\1") * self._records.items
        for item in items:
            if (number := self._records.number(item)) >= 0:
                allowed[number] = 0
        return Selection(allowed, _among(self._numbers(keys.RANKING), allowed))

    def _filtered(self, where: Where, hidden: Hidden) -> Selection:
        """Values of one facet are alternatives, and different facets must all hold."""
        allowed, ranking = self.of((), hidden)
        for facet in {each.partition(b":")[0] for each in where}:
            before, allowed = allowed, bytearray(len(allowed))
            values = {each for each in where if each.partition(b":")[0] == facet}
            for value in values:
                _carry_over(members := self._numbers(keys.facet_key(value)), before, allowed)
            if len(values) == 1 and len(members) < len(ranking):
                ranking = members  # which are in the same order
        return Selection(allowed, _among(ranking, allowed))

    def _numbers(self, key: bytes) -> bytes:
        records = self._records
        records.find(key)
        records.check_items(records.at, records.size // 4)
        return bytes(records.map[records.at : records.at + records.size])


def _size_of(where: Where, selection: Selection) -> int:
    return (
        len(selection.allowed)
        + len(selection.ranking)
        + sum(map(len, where))
        + 100 * len(where)
        + 500
    )


def _carry_over(members: bytes, source: bytearray, target: bytearray) -> None:
    count = len(members) // 4
    numbers, before, after = raw.uints(members, 0, count), raw.octets(source), raw.octets(target)
    for at in range(count):
        after[numbers[at]] = before[numbers[at]]


def _among(ranking: bytes, allowed: bytearray) -> bytes:
    count, kept, found = len(ranking) // 4, bytearray(len(ranking) + 4), 0
    numbers, flags = raw.uints(ranking, 0, count), raw.octets(allowed)
    out = raw.uints(kept, 0, count + 1)
    for at in range(count):
        out[found] = numbers[at]
        found += flags[numbers[at]]
    return raw.copied(raw.octets(kept), 0, 4 * found)
