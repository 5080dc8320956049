"""Lists of recommendations. A stored list answers where it can, and the model everywhere else."""

from collections.abc import Callable
from typing import Any

import cython
from cython.cimports.nightkv.store.table.raw import i64

from ...store import Snapshot
from ...store.model import keys
from ...store.model.entries import cut
from ...store.model.model import ITEMS, PERSONAL, POPULAR, Listed, Model, Recipe, Wanted
from ...store.model.selection import Hidden
from ...store.table.lookahead import Lookahead
from ...store.table.lookup import Shards, checked_key, wait_for
from ..queries import limits
from ..queries.errors import ArgumentError, NoListsError
from . import without_model

# Each gives the list for a subject. One that takes no subject is given an empty one.
Query = Callable[[Snapshot, bytes, Wanted, Hidden], Listed]
_NO_MODEL = "this version has only stored lists: `nightkv build recommend` makes one that has {}"
_USER = cython.declare(bytes, keys.USER)
_ITEM = cython.declare(bytes, keys.ITEM)
_PADDED_USER = cython.declare(bytes, keys.PADDED_USER)
_PADDED_ITEM = cython.declare(bytes, keys.PADDED_ITEM)
_HISTORY = cython.declare(bytes, keys.HISTORY)
_BASKET_ITEMS = cython.declare(i64, limits.BASKET_ITEMS)
_AT_ONCE = 32  # users of a batch whose lookups overlap


def for_user(snapshot: Snapshot, user: bytes, wanted: Wanted, hidden: Hidden) -> Listed:
    key = checked_key(_USER + user)
    model = _model(snapshot, wanted)
    if model is None:
        if wanted.items:
            raise ArgumentError(_NO_MODEL.format("a model, for `item`"))
        return without_model.listed(snapshot, snapshot.get(key), PERSONAL, wanted)
    entries = _stored(snapshot, model, key, _PADDED_USER + user, wanted, hidden)
    if entries is not None:
        return PERSONAL, entries
    return model.listed(Model.for_user, _owner(model, user), wanted, hidden)


def for_users(
    snapshot: Snapshot, users: list[bytes], wanted: Wanted, hidden: Hidden
) -> list[Listed]:
    """For a caller that can wait for the disk."""
    lists = []
    for first in range(0, len(users), _AT_ONCE):
        some = users[first : first + _AT_ONCE]
        lookahead = Lookahead()
        for user in some:
            look_ahead_for(for_user, lookahead, snapshot, user, wanted)
        wait_for(lookahead)
        lists += [for_user(snapshot, user, wanted, hidden) for user in some]
    return lists


def similar(snapshot: Snapshot, item: bytes, wanted: Wanted, hidden: Hidden) -> Listed:
    key = checked_key(_ITEM + item)
    model = _model(snapshot, wanted)
    if model is None:
        stored = snapshot.get(key)
        itself = () if stored else (item,)  # nothing is similar to itself, even in the fallback
        return without_model.listed(snapshot, stored, ITEMS, wanted, itself)
    entries = _stored(snapshot, model, key, _PADDED_ITEM + item, wanted, hidden)
    if entries is not None:
        return ITEMS, entries
    return model.listed(Model.similar, item, wanted, hidden)


def for_basket(snapshot: Snapshot, _: bytes, wanted: Wanted, hidden: Hidden) -> Listed:
    model = _model(snapshot, wanted)
    if model is None:
        return without_model.for_basket(snapshot, wanted)
    return model.listed(Model.for_user, b"", wanted, hidden)


def together(snapshot: Snapshot, item: bytes, wanted: Wanted, hidden: Hidden) -> Listed:
    """With the subject, if there is one, and with the cart."""
    cart = wanted.with_item(item) if item else wanted
    return _scored(snapshot, Model.together, "together", b"", cart, hidden)


def again(snapshot: Snapshot, user: bytes, wanted: Wanted, hidden: Hidden) -> Listed:
    owner = _owner(snapshot.model, user) if snapshot.model else user
    return _scored(snapshot, Model.again, "again", owner, wanted, hidden)


def popular(snapshot: Snapshot, _: bytes, wanted: Wanted, hidden: Hidden) -> Listed:
    model = _model(snapshot, wanted)
    if model is None:
        return without_model.listed(snapshot, None, POPULAR, wanted)
    entries = _stored(snapshot, model, keys.POPULAR, None, wanted, hidden)
    if entries is not None:
        return POPULAR, entries
    return model.listed(Model.popular, b"", wanted, hidden)


@cython.cfunc
def look_ahead_for(
    query: Any, lookahead: Lookahead, snapshot: Any, subject: bytes, wanted: Wanted
) -> None:
    """Add the keys that a query is likely to read first."""
    shards: Shards = snapshot
    model: Model | None = snapshot.model
    may_be_stored = model is None or _may_be_stored(model, wanted)
    if query is for_user and may_be_stored:
        shards.look_ahead(lookahead, _USER + subject)
        if model is not None:
            model.tables.look_ahead(lookahead, _PADDED_USER + subject)
    elif query is similar and may_be_stored:
        shards.look_ahead(lookahead, _ITEM + subject)
    elif (query is for_user or query is again) and model is not None:
        model.tables.look_ahead(lookahead, _HISTORY + subject)


@cython.cfunc
def _model(snapshot: Any, wanted: Wanted) -> Model | None:
    """The snapshot's, once the arguments have proved to suit it."""
    model: Model | None = snapshot.model
    if len(wanted.items) > _BASKET_ITEMS:
        raise ArgumentError(f"a request has at most {limits.BASKET_ITEMS} items")
    if model is None and (wanted.where or wanted.explain):
        raise ArgumentError(_NO_MODEL.format("a model, for `where` and `explain`"))
    for condition in wanted.where:
        if model is not None and not condition.startswith(model.facet_prefixes):
            facets = ", ".join(model.serving.facets) or "none: build it with --facets"
            raise ArgumentError(f"`where` is FACET:VALUE, and this version's facets are {facets}")
    return model


def _scored(
    snapshot: Snapshot, recipe: Recipe, name: str, subject: bytes, wanted: Wanted, hidden: Hidden
) -> Listed:
    if snapshot.model is None:
        raise NoListsError(_NO_MODEL.format(f"`{name}`"))
    _model(snapshot, wanted)
    model: Model = snapshot.model
    return model.listed(recipe, subject, wanted, hidden)


@cython.cfunc
def _may_be_stored(model: Model, wanted: Wanted) -> cython.bint:
    if wanted.where or wanted.explain or wanted.items:
        return False
    return wanted.offset + (wanted.n or model.top) <= model.top


@cython.cfunc
def _stored(
    shards: Shards, model: Model, key: bytes, padding_key: bytes | None, wanted: Wanted, hidden: Any
) -> bytes | None:
    """The wanted entries, if a stored list has them all."""
    if not _may_be_stored(model, wanted):
        return None
    # Only the model knows which entries are padding, and so what the source is.
    if padding_key is not None and model.tables.in_place(padding_key)[0]:
        return None
    stored = shards.value_of(key)
    if stored is None or stored == b"[]":
        return None
    start: i64 = wanted.offset
    end: i64 = start + (wanted.n or model.top)
    if end == model.top and not (start or wanted.exclude or hidden.items):
        return stored
    entries, stayed, went = cut(stored, start, end, wanted.exclude, hidden.items) or (None, 0, 0)
    # In the place of a variant that went, another may belong.
    return entries if stayed == end and not (went and model.serving.has_groups) else None


@cython.cfunc
def _owner(model: Model, name: bytes) -> bytes:
    """The user, if the name is that of a visitor who logged in."""
    if (
        model.serving.has_visitors
        and len(name) <= keys.LONGEST_ID
        and not model.tables.in_place(_HISTORY + name)[0]
    ):
        return model.tables.get(keys.VISITOR + name) or name
    return name
