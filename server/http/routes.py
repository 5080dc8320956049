"""Each data route: from a request's arguments to a query, and from its answer to a reply.

A route gives a reply for each subject. One without subjects is given one, which is empty.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from ...store.model.model import POPULAR
from ...store.table.json_values import pairs_as_json, values_as_json
from ..lists import queries
from ..lists.kinds import KINDS, Kind
from ..queries import fields, keys, limits
from ..queries.errors import Deferred
from ..worker.meter import FALLBACKS, HITS, Meter, tally
from .arguments import Arguments, check_known, count, single, wanted_by
from .replies import Problem, Reply, Served

Route = Callable[[Served, Meter, list[bytes], Arguments, bytes | None], list[Reply]]
_FOR_LISTS = frozenset({b"version", b"n", b"offset", b"exclude", b"where", b"explain"})
_FOR_KEYS = frozenset({b"version", b"fields"})
_FOR_SCAN = frozenset({b"version", b"prefix", b"start", b"end", b"cursor", b"limit"})
_FOR_LOOKUP = frozenset({b"version", b"key", b"fields"})
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def values(
    served: Served, meter: Meter, names: list[bytes], arguments: Arguments, body: bytes | None
) -> list[Reply]:
    check_known(arguments, _FOR_KEYS)
    found = keys.each(served.snapshot, names, served.allow_large)
    tally(meter, found)
    if b"fields" in arguments:
        found = fields.narrowed(found, _fields_in(arguments), served.snapshot)
    head, missing = served.value_head, served.missing
    return [missing if value is None else (head, value) for value in found]


def lookup(
    served: Served, meter: Meter, _: list[bytes], arguments: Arguments, body: bytes | None
) -> list[Reply]:
    check_known(arguments, _FOR_LOOKUP)
    try:
        wanted = arguments.get(b"key", []) if body is None else _posted(body, "keys")["keys"]
        found = keys.batch(served.snapshot, wanted, served.allow_large)
        tally(meter, found)
    except TypeError:
        raise Problem(400, "each key is a string") from None
    if b"fields" in arguments:
        found = fields.narrowed(found, _fields_in(arguments), served.snapshot)
    listed = values_as_json(found, served.snapshot.value_type)
    return [(served.json_head, b'%b"values":%b}' % (served.opening, listed))]


def scan(
    served: Served, meter: Meter, _: list[bytes], arguments: Arguments, body: bytes | None
) -> list[Reply]:
    check_known(arguments, _FOR_SCAN)
    if not served.allow_large:
        raise Deferred
    # An empty argument, as a form sends it, is no bound.
    prefix, start, end = (single(arguments, name) or None for name in (b"prefix", b"start", b"end"))
    if text := single(arguments, b"cursor"):
        cursor = keys.ScanCursor.decode(text)
        prefix, start, end = cursor.start[: cursor.shared], cursor.start, cursor.end
    limit = count(arguments, b"limit", 1, limits.SCAN_ITEMS) or 100
    pairs, following = keys.scan_page(served.snapshot, prefix or b"", start, end, limit)
    items = pairs_as_json(pairs, served.snapshot.value_type)
    after = b'"%b"' % following.encode() if following else b"null"
    return [(served.json_head, b'%b"items":%b,"next":%b}' % (served.opening, items, after))]


def listing(kind: Kind) -> Route:
    """The route for a kind of list."""
    query = kind.query
    known = _FOR_LISTS | {b"item"} if kind.items else _FOR_LISTS

    def route(
        served: Served,
        meter: Meter,
        subjects: list[bytes],
        arguments: Arguments,
        body: bytes | None,
    ) -> list[Reply]:
        found = query(served.snapshot, subjects, wanted_by(arguments, known), served.hidden)
        head, form, replies = served.json_head, served.list_form, []
        for listed in found:
            meter[FALLBACKS if listed[0] == POPULAR else HITS] += 1
            replies.append((head, form % listed))
        return replies

    return route


_for_basket = listing(KINDS["basket"])


def for_basket_or_users(
    served: Served, meter: Meter, subjects: list[bytes], arguments: Arguments, body: bytes | None
) -> list[Reply]:
    if body is None:
        return _for_basket(served, meter, subjects, arguments, body)
    posted = _posted(body, "users")
    users, wanted = posted["users"], wanted_by(arguments, _FOR_LISTS)
    if len(posted) > 1:  # a filter there would be passed over
        raise Problem(400, "the body has only `users`: other arguments go in the URL")
    if not all(type(user) in (str, int) for user in users):
        raise Problem(400, "each user is a string")
    names = [str(user).encode() for user in users]
    found = queries.for_batch(served.snapshot, names, wanted, served.hidden, served.allow_large)
    for source, _ in found:
        meter[FALLBACKS if source == POPULAR else HITS] += 1
    listed = b",".join([b'{"source":"%b","items":%b}' % each for each in found])
    return [(served.json_head, b'%b"lists":[%b]}' % (served.opening, listed))]


def _fields_in(arguments: Arguments) -> list[bytes]:
    names = b",".join(arguments[b"fields"]).split(b",")
    if b"" in names:
        raise Problem(400, "fields is a list of names, as in fields=price,stock")
    return names


def _posted(body: bytes, name: str) -> dict[str, Any]:
    """The body, which must have a list under this name."""
    try:
        posted = _decode_object(body)
    except msgspec.DecodeError, RecursionError:
        posted = {}
    if not isinstance(posted.get(name), list):
        raise Problem(400, f'the body is JSON of the form {{"{name}": ["a", "b"]}}')
    return posted


def _of_lists() -> dict[bytes, tuple[str, Route]]:
    found = {}
    for name, kind in KINDS.items():
        path = f"{kind.route}/" if kind.subject else kind.route
        route = for_basket_or_users if name == "basket" else listing(kind)
        found[path.encode()] = kind.label, route
    return found


# By the path after the store's name, with their labels in the metrics. A path that ends in a slash
# takes the rest as its subject.
OF_KEYS: dict[bytes, tuple[str, Route]] = {
    b"keys/": ("keys", values),
    b"lookup": ("lookup", lookup),
    b"scan": ("scan", scan),
}
OF_LISTS = _of_lists()
