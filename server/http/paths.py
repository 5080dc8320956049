"""The routes for data, by the path after a store's name."""

from typing import NamedTuple

from ..lists import queries
from ..lists.kinds import KINDS
from .routes import ManyKeys, ManyLists, OneKey, OneList, Query, ScanPage

_FOR_LISTS = frozenset({b"version", b"n", b"offset", b"exclude", b"where", b"explain"})


class Takes(NamedTuple):
    """What a route makes of one method."""

    query: type[Query]
    arguments: frozenset[bytes]


class Path(NamedTuple):
    label: str  # in the metrics
    get: Takes
    post: Takes | None = None
    find_list: queries.Query | None = None


def _of_lists() -> dict[bytes, Path]:
    paths = {}
    for name, kind in KINDS.items():
        get = Takes(OneList, _FOR_LISTS | {b"item"} if kind.items else _FOR_LISTS)
        post = Takes(ManyLists, _FOR_LISTS) if name == "basket" else None
        path = f"{kind.route}/" if kind.subject else kind.route
        paths[path.encode()] = Path(kind.label, get, post, kind.query)
    return paths


_LOOKUP = Takes(ManyKeys, frozenset({b"version", b"key", b"fields"}))
_SCAN = Takes(ScanPage, frozenset({b"version", b"prefix", b"start", b"end", b"cursor", b"limit"}))

# One that ends in a slash takes the rest as its subject.
PATHS = {
    b"keys/": Path("keys", Takes(OneKey, frozenset({b"version", b"fields"}))),
    b"lookup": Path("lookup", _LOOKUP, _LOOKUP),
    b"scan": Path("scan", _SCAN),
    **_of_lists(),
}
