"""The routes that read the lists of a `recommend` build."""

from typing import Any

import orjson

from . import limits
from .arguments import Arguments, count
from .meter import FALLBACKS, HITS, Meter, tally
from .replies import Problem, Reply, Served

Entry = dict[str, Any]


def for_users(
    served: Served, meter: Meter, users: list[bytes], arguments: Arguments, body: bytes | None
) -> list[Reply]:
    found = served.snapshot.get_many([b"user/" + user for user in users])
    replies = [_listed(served, stored, b"personal", arguments) for stored in found]
    tally(meter, found, FALLBACKS)
    return replies


def similar(
    served: Served, meter: Meter, items: list[bytes], arguments: Arguments, body: bytes | None
) -> list[Reply]:
    found = served.snapshot.get_many([b"item/" + item for item in items])
    # Nothing is similar to itself, even in the fallback.
    replies = [
        _listed(served, stored, b"items", arguments if stored else _excluding([item], arguments))
        for item, stored in zip(items, found, strict=True)
    ]
    tally(meter, found, FALLBACKS)
    return replies


def for_basket(
    served: Served, meter: Meter, _: list[bytes], arguments: Arguments, body: bytes | None
) -> list[Reply]:
    """The items' neighbours, scores summed, without the basket itself."""
    basket = sorted(set(arguments.get(b"item", ())))
    if len(basket) > limits.BASKET_ITEMS:
        raise Problem(400, f"a basket has at most {limits.BASKET_ITEMS} items")
    arguments = _excluding(basket, arguments)
    is_json = served.snapshot.value_type == "json"
    found = served.snapshot.get_many([b"item/" + item for item in basket if is_json])
    lists = [_entries(stored) for stored in found if stored is not None]
    if not lists:
        popular = _listed(served, None, b"items", arguments)
        meter[FALLBACKS] += 1
        return [popular]
    meter[HITS] += 1
    merged: dict[str, Entry] = {}
    for entry in (entry for entries in lists for entry in entries):
        if (known := merged.setdefault(entry["item"], entry)) is not entry:
            known["score"] = float(f"{known.get('score', 0) + entry.get('score', 0):.5g}")
    best = sorted(merged.values(), key=lambda entry: (-entry.get("score", 0), entry["item"]))
    items = orjson.dumps(_narrowed(best, arguments, max(map(len, lists))))
    return [(served.json_head, b'%b"source":"items","items":%b}' % (served.opening, items))]


def _listed(served: Served, items: bytes | None, source: bytes, arguments: Arguments) -> Reply:
    if items is None:
        items, source = served.snapshot.get(b"popular"), b"popular"
    if not items or items[0] != 91 or served.value_head is not served.json_head:  # 91 is "["
        raise Problem(404, "this store holds no such list: `nightkv build recommend` makes them")
    if arguments:
        items = orjson.dumps(_narrowed(_entries(items), arguments, None))
    return served.json_head, b'%b"source":"%b","items":%b}' % (served.opening, source, items)


def _excluding(items: list[bytes], arguments: Arguments) -> Arguments:
    return arguments | {b"exclude": [*items, *arguments.get(b"exclude", ())]}


def _narrowed(entries: list[Entry], arguments: Arguments, usual: int | None) -> list[Entry]:
    """Filtered first and cut afterwards, so that an exclusion does not shorten the list."""
    if excluded := set(arguments.get(b"exclude", ())):
        entries = [entry for entry in entries if entry["item"].encode() not in excluded]
    return entries[: count(arguments, b"n", limits.LIST_ITEMS) or usual]


def _entries(stored: bytes) -> list[Entry]:
    entries: list[Any] = orjson.loads(stored) if stored.startswith(b"[") else [None]
    for entry in entries:
        if not (
            type(entry) is dict
            and type(entry.get("item")) is str
            and type(entry.get("score", 0)) in (int, float)
        ):
            raise Problem(404, "this store's values are not lists of recommendations")
    return entries
