"""The IDs that a store must never hold again, as salted hashes.

Each change is a new numbered file with the whole list. It counts once a release record names it.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from hashlib import blake2s
from typing import Any

from ..errors import StorageError
from ..storage import Storage
from ..storage.documents import decode_checked, encode_checked
from ..storage.numbered import file_name, highest_in, numbers_in
from ..store import Store

_HASH = 16  # bytes


@dataclass
class People:
    """Users or keys, and visitors. The two are namespaces of their own."""

    ids: set[bytes] = field(default_factory=set)
    visitors: set[bytes] = field(default_factory=set)
    links: set[tuple[bytes, bytes]] = field(default_factory=set)  # a visitor, and their user


@dataclass(frozen=True)
class Forgotten:
    number: int = 0
    salt: bytes = b""
    ids: frozenset[bytes] = frozenset()
    visitors: frozenset[bytes] = frozenset()
    links: frozenset[bytes] = frozenset()  # a visitor's hash and then their user's, for `without`
    hashes: frozenset[bytes] = frozenset()  # from format 2, so of either namespace

    def __bool__(self) -> bool:
        return bool(self.ids or self.visitors or self.hashes)

    def flags(self, names: Iterable[bytes], *, visitors: bool = False) -> list[bool]:
        """For each ID, whether it is forgotten."""
        own, either = self.visitors if visitors else self.ids, self.hashes
        return [each in own or each in either for each in self._hashed(names)]

    def including(self, people: People) -> Forgotten:
        known = replace(self, salt=self.salt or os.urandom(16))
        return replace(
            known,
            ids=self.ids.union(known._hashed(people.ids)),
            visitors=self.visitors.union(known._hashed(people.visitors)),
            links=self.links.union(b"".join(known._hashed(link)) for link in people.links),
        )

    def without(self, names: Iterable[bytes], *, visitors: bool) -> Forgotten:
        """Those that were forgotten together with them go too."""
        named = set(self._hashed(names))
        users = (
            {link[_HASH:] for link in self.links if link[:_HASH] in named} if visitors else named
        )
        links = frozenset(link for link in self.links if link[_HASH:] not in users)
        freed = {link[:_HASH] for link in self.links} - {link[:_HASH] for link in links}
        return replace(
            self,
            ids=self.ids - users,
            visitors=self.visitors - freed - (named if visitors else set()),
            links=links,
            hashes=self.hashes - named - users - freed,
        )

    @classmethod
    def load(cls, store: Store, number: int) -> Forgotten:
        if not number:
            return cls()
        folder, name = folder_of(store), file_name(number)
        try:
            return decode_checked(folder.read(name), folder.locate(name), cls._parse)
        except FileNotFoundError:
            raise StorageError(
                f"the list of forgotten IDs is missing: restore {folder.locate(name)}"
            ) from None

    def save(self, store: Store) -> int:
        """Under a number of its own, which is returned."""
        folder = folder_of(store)
        sets = {name: vars(self)[name] for name in ("ids", "visitors", "links", "hashes")}
        members = {name: sorted(map(bytes.hex, hashes)) for name, hashes in sets.items()}
        while True:
            number = max(self.number, highest_in(folder)) + 1
            document = {"number": number, "salt": self.salt.hex(), **members}
            if folder.create(file_name(number), encode_checked(document)):
                return number

    def _hashed(self, names: Iterable[bytes]) -> Iterator[bytes]:
        salt = self.salt
        return (blake2s(salt + name).digest()[:_HASH] for name in names)

    @classmethod
    def _parse(cls, document: dict[str, Any], _format: int) -> Forgotten:
        number, salt = int(document.pop("number")), bytes.fromhex(document.pop("salt"))
        sets = {name: frozenset(map(bytes.fromhex, hashes)) for name, hashes in document.items()}
        return cls(number, salt, **sets)


def folder_of(store: Store) -> Storage:
    return store.storage / "forgotten"


def delete_lists_before(store: Store, number: int) -> None:
    """The lowest goes last, so that the lowest that is left is always one that has held."""
    folder = folder_of(store)
    for earlier in reversed(numbers_in(folder)):
        if earlier < number:
            folder.delete(file_name(earlier))
