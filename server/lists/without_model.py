"""Recommendations from a version that has lists of JSON, but no model."""

from collections.abc import Collection
from typing import Any

from msgspec import json

from ...store import Snapshot
from ...store.model import keys
from ...store.model.entries import cut
from ...store.model.model import ITEMS, POPULAR, Listed, Wanted
from ..queries import limits
from ..queries.errors import NoListsError

type Entry = dict[str, Any]


def listed(
    snapshot: Snapshot,
    stored: bytes | None,
    source: bytes,
    wanted: Wanted,
    but: Collection[bytes] = (),
) -> Listed:
    """The stored list, or else the popular one."""
    if stored is None:
        stored, source = snapshot.get(keys.POPULAR), POPULAR
    if not stored or stored[:1] != b"[" or snapshot.value_type != "json":
        raise NoListsError("this store holds no such list: `nightkv build recommend` makes them")
    excluded = {*wanted.exclude, *but} if but else wanted.exclude
    if not (wanted.n or wanted.offset or excluded):
        return source, stored
    end = wanted.offset + (wanted.n or limits.LIST_ITEMS)
    quick = cut(stored, wanted.offset, end, excluded, frozenset())
    return source, quick[0] if quick else _narrowed(_entries(stored), excluded, wanted.offset, end)


def for_basket(snapshot: Snapshot, wanted: Wanted) -> Listed:
    """The items' neighbours, scores summed, without the basket itself."""
    basket = sorted(set(wanted.items))
    found = snapshot.get_many(
        [keys.ITEM + item for item in basket if snapshot.value_type == "json"]
    )
    if not (lists := [_entries(stored) for stored in found if stored is not None]):
        return listed(snapshot, None, ITEMS, wanted, basket)
    merged: dict[str, Entry] = {}
    for entry in (entry for entries in lists for entry in entries):
        if (known := merged.setdefault(entry["item"], entry)) is not entry:
            known["score"] = float(f"{known.get('score', 0) + entry.get('score', 0):.5g}")
    best = sorted(merged.values(), key=lambda entry: (-entry.get("score", 0), entry["item"]))
    end = wanted.offset + (wanted.n or max(map(len, lists)))
    return ITEMS, _narrowed(best, {*basket, *wanted.exclude}, wanted.offset, end)


def _narrowed(entries: list[Entry], excluded: Collection[bytes], start: int, end: int) -> bytes:
    return json.encode([e for e in entries if e["item"].encode() not in excluded][start:end])


def _entries(stored: bytes) -> list[Entry]:
    entries: list[Any] = json.decode(stored) if stored.startswith(b"[") else [None]
    for entry in entries:
        if not (
            type(entry) is dict
            and type(entry.get("item")) is str
            and type(entry.get("score", 0)) in (int, float)
        ):
            raise NoListsError("this store's values are not lists of recommendations")
    return entries
