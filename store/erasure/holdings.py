"""Which keys of a version belong to whom."""

from collections.abc import Collection, Iterator
from itertools import compress
from typing import Self

from msgspec import json

from ..limits import MAX_KEY_BYTES
from ..model import keys
from ..store import Store
from ..table.lookup import Shards
from .forgotten import Forgotten, People

type Edits = dict[bytes, bytes | None]  # a key's new value, or None to remove it
_KEYS_AT_ONCE = 1_000


class Holdings:
    """In a version with lists, an ID is a user or a visitor. In any other, it is a key."""

    def __init__(self, store: Store, version: str) -> None:
        self._snapshot = store.snapshot(version)
        self.manifest = self._snapshot.manifest
        self._prefix = keys.USER if self.manifest.has_lists else b""
        self._model = self._snapshot.model.tables if self._snapshot.model else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._snapshot.close()

    def ids_among(self, names: Collection[bytes]) -> set[bytes]:
        found = {
            *_found(self._snapshot, self._prefix, names),
            *_found(self._model, keys.HISTORY, names),
            *_found(self._model, keys.VISITORS_OF, names),
        }
        return found - self._with_own_lists(found)

    def visitors_among(self, names: Collection[bytes]) -> set[bytes]:
        return {*_found(self._model, keys.VISITOR, names), *self._unmarked(names)}

    def users_of(self, visitors: Collection[bytes]) -> dict[bytes, bytes]:
        found = _found(self._model, keys.VISITOR, visitors)
        return {v: user for v, user in found.items() if user not in (keys.OWN_LIST, keys.NO_LIST)}

    def visitors_of(self, users: Collection[bytes]) -> dict[bytes, list[bytes]]:
        found = _found(self._model, keys.VISITORS_OF, users)
        return {user: [v.encode() for v in json.decode(listed)] for user, listed in found.items()}

    def everyone_on(self, forgotten: Forgotten) -> People:
        """By hashing every ID that the version has."""
        people = People()
        places: list[tuple[Shards, bytes]] = [(self._snapshot, self._prefix)]
        if self._model is not None:
            places += [(self._model, p) for p in (keys.HISTORY, keys.VISITOR, keys.VISITORS_OF)]
        for tables, prefix in places:
            for names in _names_under(tables, prefix):
                people.ids.update(compress(names, forgotten.flags(names)))
                if self._model is not None:
                    people.visitors.update(compress(names, forgotten.flags(names, visitors=True)))
        return people

    def edits_to_erase(self, people: People) -> tuple[Edits, Edits]:
        """Those to its tables, and those to its model's. Some keys may not be there."""
        users = self.ids_among(people.ids)
        listed = users | self._with_own_lists(people.visitors) | self._unmarked(people.visitors)
        linked = {visitor for own in self.visitors_of(users).values() for visitor in own}
        model: Edits = {}
        for prefix, names in (
            (keys.HISTORY, listed),
            (keys.PADDED_USER, listed),
            (keys.VISITORS_OF, users),
            (keys.VISITOR, self.visitors_among(people.visitors) | linked),
        ):
            model |= dict.fromkeys(prefix + name for name in names)
        # Somebody else has logged in on that visitor's device, and stays.
        others = set(self.users_of(people.visitors).values()) - users
        for user, own in self.visitors_of(others).items():
            rest = [visitor.decode() for visitor in own if visitor not in people.visitors]
            model[keys.VISITORS_OF + user] = json.encode(rest) if rest else None
        return dict.fromkeys(self._prefix + name for name in listed), model

    def _with_own_lists(self, names: Collection[bytes]) -> set[bytes]:
        """The visitors who stand where a user would."""
        found = _found(self._model, keys.VISITOR, names)
        return {name for name, user in found.items() if user == keys.OWN_LIST}

    def _unmarked(self, names: Collection[bytes]) -> set[bytes]:
        """Format 2 does not say whether the list of an ID without links is a visitor's."""
        serving = self.manifest.serving
        if not (serving and serving.has_visitors) or self.manifest.marks_visitors:
            return set()
        linked = {
            *_found(self._model, keys.VISITOR, names),
            *_found(self._model, keys.VISITORS_OF, names),
        }
        return set(_found(self._model, keys.HISTORY, names)) - linked


def _found(tables: Shards | None, prefix: bytes, names: Collection[bytes]) -> dict[bytes, bytes]:
    if tables is None:
        return {}
    fitting = [name for name in names if 0 < len(prefix + name) <= MAX_KEY_BYTES]
    values = tables.get_many([prefix + name for name in fitting])
    return {name: value for name, value in zip(fitting, values, strict=True) if value is not None}


def _names_under(tables: Shards, prefix: bytes) -> Iterator[list[bytes]]:
    place = 0
    while True:
        found, place = tables.keys_from(place, prefix, _KEYS_AT_ONCE)
        yield [key[len(prefix) :] for key in found] if prefix else found
        if not place:
            return
