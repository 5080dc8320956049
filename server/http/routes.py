"""Each data route: from a request's arguments to a query, and from its answer to a reply.

A route gives a reply for each subject. One without subjects is given one, which is empty.
"""

import orjson

from ...store.json_values import pair_as_json, values_as_json
from ..queries import keys, limits, stored_lists
from ..queries.errors import Heavy
from ..queries.stored_lists import Listed
from .arguments import Arguments, count, single
from .meter import FALLBACKS, HITS, Meter, tally
from .replies import Problem, Reply, Served


def values(
    served: Served, meter: Meter, names: list[bytes], arguments: Arguments, body: bytes | None
) -> list[Reply]:
    tally(meter, found := keys.each(served.snapshot, names, served.is_patient))
    head, missing = served.value_head, served.missing
    return [missing if value is None else (head, value) for value in found]


def lookup(
    served: Served, meter: Meter, _: list[bytes], arguments: Arguments, body: bytes | None
) -> list[Reply]:
    try:
        wanted = arguments.get(b"key", []) if body is None else _posted(body, "keys")
        tally(meter, found := keys.batch(served.snapshot, wanted, served.is_patient))
    except TypeError:
        raise Problem(400, "each key is a string") from None
    listed = values_as_json(found, served.snapshot.value_type)
    return [(served.json_head, b'%b"values":%b}' % (served.opening, listed))]


def scan(
    served: Served, meter: Meter, _: list[bytes], arguments: Arguments, body: bytes | None
) -> list[Reply]:
    if not served.is_patient:
        raise Heavy
    # An empty argument, as a form sends it, is no bound.
    prefix, start, end = (single(arguments, name) or None for name in (b"prefix", b"start", b"end"))
    if text := single(arguments, b"cursor"):
        cursor = keys.ScanCursor.decode(text)
        prefix, start, end = cursor.start[: cursor.shared], cursor.start, cursor.end
    limit = count(arguments, b"limit", limits.SCAN_ITEMS) or 100
    pairs, following = keys.scan_page(served.snapshot, prefix or b"", start, end, limit)
    items = b",".join(pair_as_json(*pair, served.snapshot.value_type) for pair in pairs)
    after = b'"%b"' % following.encode() if following else b"null"
    return [(served.json_head, b'%b"items":[%b],"next":%b}' % (served.opening, items, after))]


def for_users(
    served: Served, meter: Meter, users: list[bytes], arguments: Arguments, body: bytes | None
) -> list[Reply]:
    return _lists(served, meter, stored_lists.for_users(served.snapshot, users, *_cut(arguments)))


def similar(
    served: Served, meter: Meter, items: list[bytes], arguments: Arguments, body: bytes | None
) -> list[Reply]:
    return _lists(served, meter, stored_lists.similar(served.snapshot, items, *_cut(arguments)))


def for_basket(
    served: Served, meter: Meter, _: list[bytes], arguments: Arguments, body: bytes | None
) -> list[Reply]:
    items = arguments.get(b"item", [])
    return _lists(
        served, meter, [stored_lists.for_basket(served.snapshot, items, *_cut(arguments))]
    )


def _cut(arguments: Arguments) -> tuple[int | None, list[bytes]]:
    return count(arguments, b"n", limits.LIST_ITEMS), arguments.get(b"exclude", [])


def _lists(served: Served, meter: Meter, lists: list[Listed]) -> list[Reply]:
    for source, _ in lists:
        meter[FALLBACKS if source == b"popular" else HITS] += 1
    form = served.opening + b'"source":"%b","items":%b}'
    return [(served.json_head, form % listed) for listed in lists]


def _posted(body: bytes, name: str) -> list[bytes]:
    try:
        listed = orjson.loads(body)[name]
    except (ValueError, TypeError, KeyError):
        listed = None
    if not isinstance(listed, list):
        raise Problem(400, f'the body is JSON of the form {{"{name}": ["a", "b"]}}')
    return listed
