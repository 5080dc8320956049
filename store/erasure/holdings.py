"""Which keys of a version belong to whom."""

import re
from collections import Counter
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
_KEYS_SAMPLED, _MOST_PREFIXES = 100, 8
_PREFIX = re.compile(rb"(?:[A-Za-z_-]+[/:])+").match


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
        return found - self._marked(found, keys.OWN_LIST)

    def visitors_among(self, names: Collection[bytes]) -> set[bytes]:
        return {*_found(self._model, keys.VISITOR, names), *self.unmarked_among(names)}

    def prefixes(self) -> set[bytes]:
        """Those that an ID may lie under. A table's keys have some even if it names no parts."""
        if self.manifest.has_lists:
            return {keys.USER}
        sample = map(_PREFIX, self._snapshot.landmarks(b"", _KEYS_SAMPLED))
        usual = Counter(found[0] for found in sample if found).most_common(_MOST_PREFIXES)
        return {*(prefix for prefix, _ in usual), *map(str.encode, self.manifest.parts)}

    def users_of(self, visitors: Collection[bytes]) -> dict[bytes, bytes]:
        found = _found(self._model, keys.VISITOR, visitors)
        return {v: user for v, user in found.items() if not user.startswith(keys.NO_USER)}

    def shared_among(self, visitors: Collection[bytes]) -> set[bytes]:
        return self._marked(visitors, keys.SHARED)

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
        listed = (
            users
            | self._marked(people.visitors, keys.OWN_LIST)
            | self.unmarked_among(people.visitors)
        )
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

    def _marked(self, names: Collection[bytes], mark: bytes) -> set[bytes]:
        found = _found(self._model, keys.VISITOR, names).items()
        return {name for name, marks in found if marks.startswith(keys.NO_USER) and mark in marks}

    def unmarked_among(self, names: Collection[bytes]) -> set[bytes]:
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
