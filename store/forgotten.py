"""The IDs that a store must never hold again, as salted hashes.

Each change is a new numbered file with the whole list, created only if its number is free.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import blake2s
from typing import Any

from .documents import decode_checked, encode_checked
from .errors import StorageError
from .releases.log import file_name, numbers_in
from .store import Store

_FOLDER = "forgotten"
_IN_USE = ".in-use"  # so that an empty listing can't bring forgotten IDs back


@dataclass(frozen=True)
class Forgotten:
    number: int = 0
    salt: bytes = b""
    hashes: frozenset[bytes] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.hashes)

    def flags(self, names: Iterable[bytes]) -> list[bool]:
        """For each ID, whether it is forgotten."""
        return list(map(self.hashes.__contains__, self._hashed(names)))

    @classmethod
    def of(cls, store: Store) -> Forgotten:
        folder = store.storage / _FOLDER
        while numbers := numbers_in(folder):
            with suppress(FileNotFoundError):  # a newer one has just replaced it
                name = file_name(numbers[-1])
                return decode_checked(folder.read(name), folder.locate(name), cls._parse)
        if folder.exists(_IN_USE) and not numbers_in(folder):
            raise StorageError(f"the list of forgotten IDs is missing from {folder.location}")
        return cls()

    @classmethod
    def change(cls, store: Store, names: Collection[bytes], *, forget: bool) -> int:
        """Add IDs, or take them off. Return how many were not yet so."""
        changed = 0
        while True:  # until a fresh read shows the change, whoever else writes
            known = cls.of(store)
            known = replace(known, salt=known.salt or os.urandom(16))
            given = frozenset(known._hashed(names))
            hashes = known.hashes | given if forget else known.hashes - given
            if hashes == known.hashes:
                return changed
            changed = len(hashes ^ known.hashes)
            replace(known, number=known.number + 1, hashes=hashes).save(store)

    def save(self, store: Store) -> None:
        if self.number:
            folder, hashes = store.storage / _FOLDER, sorted(map(bytes.hex, self.hashes))
            document = {"number": self.number, "salt": self.salt.hex(), "hashes": hashes}
            folder.create(file_name(self.number), encode_checked(document))
            folder.create(_IN_USE, b"")
            for number in numbers_in(folder)[:-1]:
                folder.delete(file_name(number))

    def _hashed(self, names: Iterable[bytes]) -> Iterator[bytes]:
        salt = self.salt
        return (blake2s(salt + name).digest()[:16] for name in names)

    @classmethod
    def _parse(cls, document: dict[str, Any]) -> Forgotten:
        hashes = frozenset(map(bytes.fromhex, document["hashes"]))
        return cls(int(document["number"]), bytes.fromhex(document["salt"]), hashes)
