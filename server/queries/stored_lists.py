"""Recommendations from stored lists of JSON."""

from collections.abc import Collection
from typing import Any

import orjson

from ...store import Snapshot
from ...store.lists import ITEM, POPULAR, USER
from . import limits
from .errors import ArgumentError, NoListsError

Entry = dict[str, Any]
Listed = tuple[bytes, bytes]  # where the list came from, and its entries as JSON


def for_users(
    snapshot: Snapshot, users: list[bytes], n: int | None, exclude: Collection[bytes]
) -> list[Listed]:
    found = snapshot.get_many([USER + user for user in users])
    return [_listed(snapshot, stored, b"personal", n, exclude) for stored in found]


def similar(
    snapshot: Snapshot, items: list[bytes], n: int | None, exclude: Collection[bytes]
) -> list[Listed]:
    found = snapshot.get_many([ITEM + item for item in items])
    # Nothing is similar to itself, even in the fallback.
    return [
        _listed(snapshot, stored, b"items", n, exclude if stored else [item, *exclude])
        for item, stored in zip(items, found, strict=True)
    ]


def for_basket(
    snapshot: Snapshot, items: list[bytes], n: int | None, exclude: Collection[bytes]
) -> Listed:
    """The items' neighbours, scores summed, without the basket itself."""
    if len(basket := sorted(set(items))) > limits.BASKET_ITEMS:
        raise ArgumentError(f"a basket has at most {limits.BASKET_ITEMS} items")
    found = snapshot.get_many([ITEM + item for item in basket if snapshot.value_type == "json"])
    if not (lists := [_entries(stored) for stored in found if stored is not None]):
        return _listed(snapshot, None, b"items", n, [*basket, *exclude])
    merged: dict[str, Entry] = {}
    for entry in (entry for entries in lists for entry in entries):
        if (known := merged.setdefault(entry["item"], entry)) is not entry:
            known["score"] = float(f"{known.get('score', 0) + entry.get('score', 0):.5g}")
    best = sorted(merged.values(), key=lambda entry: (-entry.get("score", 0), entry["item"]))
    return b"items", _narrowed(best, n or max(map(len, lists)), [*basket, *exclude])


def _listed(
    snapshot: Snapshot,
    items: bytes | None,
    source: bytes,
    n: int | None,
    exclude: Collection[bytes],
) -> Listed:
    if items is None:
        items, source = snapshot.get(POPULAR), b"popular"
    if not items or items[:1] != b"[" or snapshot.value_type != "json":
        raise NoListsError("this store holds no such list: `nightkv build recommend` makes them")
    return source, _narrowed(_entries(items), n, exclude) if n or exclude else items


def _narrowed(entries: list[Entry], n: int | None, exclude: Collection[bytes]) -> bytes:
    excluded = set(exclude)
    return orjson.dumps([e for e in entries if e["item"].encode() not in excluded][:n])


def _entries(stored: bytes) -> list[Entry]:
    entries: list[Any] = orjson.loads(stored) if stored.startswith(b"[") else [None]
    for entry in entries:
        if not (
            type(entry) is dict
            and type(entry.get("item")) is str
            and type(entry.get("score", 0)) in (int, float)
        ):
            raise NoListsError("this store's values are not lists of recommendations")
    return entries
