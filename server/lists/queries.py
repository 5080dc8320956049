"""Lists of recommendations. A stored list answers where it can, and the model everywhere else."""

from collections.abc import Callable
from itertools import batched

from ...store import Snapshot
from ...store.model import keys
from ...store.model.entries import cut
from ...store.model.model import ITEMS, PERSONAL, POPULAR, Listed, Model, Recipe, Wanted
from ...store.model.selection import Hidden
from ..queries import limits
from ..queries.errors import ArgumentError, Deferred, NoListsError, TooLargeError
from . import without_model

# Each gives a list for each subject. One that takes no subjects is given one, which is empty.
Query = Callable[[Snapshot, list[bytes], Wanted, Hidden], list[Listed]]
_NO_MODEL = "this version has only stored lists: `nightkv build recommend` makes one that has {}"


def for_users(
    snapshot: Snapshot, users: list[bytes], wanted: Wanted, hidden: Hidden
) -> list[Listed]:
    found = snapshot.get_many([keys.USER + user for user in users])
    if not (model := _model(snapshot, wanted)):
        if wanted.items:
            raise ArgumentError(_NO_MODEL.format("a model, for `item`"))
        return [without_model.listed(snapshot, stored, PERSONAL, wanted) for stored in found]
    padded = model.tables.get_many([keys.PADDED_USER + user for user in users])
    lists = []
    for user, stored, has_padding in zip(users, found, padded):  # noqa: B905 (`strict` is slow)
        # Only the model knows which entries are padding, and so what the source is.
        entries = stored and has_padding is None and _cut(model, stored, wanted, hidden)
        if entries:
            lists.append((PERSONAL, entries))
        else:
            lists.append(model.listed(Model.for_user, _owner(model, user), wanted, hidden))
    return lists


def for_batch(
    snapshot: Snapshot, users: list[bytes], wanted: Wanted, hidden: Hidden, allow_large: bool
) -> list[Listed]:
    if len(users) > limits.BATCH_KEYS:
        raise TooLargeError(f"a batch has at most {limits.BATCH_KEYS:,} users")
    if len(users) > limits.LIGHT_USERS and not allow_large:
        raise Deferred
    lists, size = list[Listed](), 0
    for batch in batched(users, limits.LIGHT_USERS, strict=False):
        some = for_users(snapshot, list(batch), wanted, hidden)
        lists, size = lists + some, size + sum(len(entries) for _, entries in some)
        if size > limits.BATCH_REPLY_BYTES:
            raise TooLargeError(
                f"the lists exceed {limits.BATCH_REPLY_BYTES:,} bytes: ask for fewer"
            )
    return lists


def similar(snapshot: Snapshot, items: list[bytes], wanted: Wanted, hidden: Hidden) -> list[Listed]:
    found = snapshot.get_many([keys.ITEM + item for item in items])
    if not (model := _model(snapshot, wanted)):
        # Nothing is similar to itself, even in the fallback.
        return [
            without_model.listed(snapshot, stored, ITEMS, wanted, () if stored else (item,))
            for item, stored in zip(items, found, strict=True)
        ]
    padded = model.tables.get_many([keys.PADDED_ITEM + item for item in items])
    lists = []
    for item, stored, has_padding in zip(items, found, padded):  # noqa: B905
        entries = stored and has_padding is None and _cut(model, stored, wanted, hidden)
        lists.append(
            (ITEMS, entries) if entries else model.listed(Model.similar, item, wanted, hidden)
        )
    return lists


def for_basket(snapshot: Snapshot, _: list[bytes], wanted: Wanted, hidden: Hidden) -> list[Listed]:
    if model := _model(snapshot, wanted):
        return [model.listed(Model.for_user, b"", wanted, hidden)]
    return [without_model.for_basket(snapshot, wanted)]


def together(
    snapshot: Snapshot, items: list[bytes], wanted: Wanted, hidden: Hidden
) -> list[Listed]:
    """With each subject in turn, and with the cart."""
    carts = (wanted._replace(items=(*wanted.items, item)) if item else wanted for item in items)
    return [_scored(snapshot, Model.together, "together", b"", cart, hidden) for cart in carts]


def again(snapshot: Snapshot, users: list[bytes], wanted: Wanted, hidden: Hidden) -> list[Listed]:
    owners = [_owner(snapshot.model, user) for user in users] if snapshot.model else users
    return [_scored(snapshot, Model.again, "again", user, wanted, hidden) for user in owners]


def popular(snapshot: Snapshot, _: list[bytes], wanted: Wanted, hidden: Hidden) -> list[Listed]:
    if not (model := _model(snapshot, wanted)):
        return [without_model.listed(snapshot, None, POPULAR, wanted)]
    entries = _cut(model, snapshot.get(keys.POPULAR) or b"", wanted, hidden)
    return [(POPULAR, entries) if entries else model.listed(Model.popular, b"", wanted, hidden)]


def _model(snapshot: Snapshot, wanted: Wanted) -> Model | None:
    """The snapshot's, once the arguments have proved to suit it."""
    model = snapshot.model
    if len(wanted.items) > limits.BASKET_ITEMS:
        raise ArgumentError(f"a request has at most {limits.BASKET_ITEMS} items")
    if model is None and (wanted.where or wanted.explain):
        raise ArgumentError(_NO_MODEL.format("a model, for `where` and `explain`"))
    for condition in wanted.where:
        facet, colon, _ = condition.decode(errors="replace").partition(":")
        if model and not (colon and facet in model.serving.facets):
            facets = ", ".join(model.serving.facets) or "none: build it with --facets"
            raise ArgumentError(f"`where` is FACET:VALUE, and this version's facets are {facets}")
    return model


def _scored(
    snapshot: Snapshot, recipe: Recipe, name: str, subject: bytes, wanted: Wanted, hidden: Hidden
) -> Listed:
    if snapshot.model is None:
        raise NoListsError(_NO_MODEL.format(f"`{name}`"))
    _model(snapshot, wanted)
    return snapshot.model.listed(recipe, subject, wanted, hidden)


def _cut(model: Model, stored: bytes, wanted: Wanted, hidden: Hidden) -> bytes | None:
    """The wanted entries, if the stored list has them all."""
    n, offset, exclude, where, explain, items = wanted
    top = model.serving.top
    end = offset + (n or top)
    if where or explain or items or end > top or stored == b"[]":
        return None
    if end == top and not (offset or exclude or hidden.items):
        return stored
    entries, stayed, went = cut(stored, offset, end, exclude, hidden.items) or (None, 0, 0)
    # In the place of a variant that went, another may belong.
    return entries if stayed == end and not (went and model.serving.has_groups) else None


def _owner(model: Model, name: bytes) -> bytes:
    """The user, if the name is that of a visitor who logged in."""
    if (
        model.serving.has_visitors
        and len(name) <= keys.LONGEST_ID
        and not model.tables.sizes([keys.HISTORY + name])[0]
    ):
        return model.tables.get(keys.VISITOR + name) or name
    return name
