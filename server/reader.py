"""The embedded reader: a store within a program, following releases as a server does."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from time import perf_counter_ns
from typing import Any, Self

import orjson

from ..store import DamagedError, NotFoundError, Snapshot, Store
from ..store.json_values import as_python
from .options import ServerOptions
from .queries import status, stored_lists
from .swap.in_process import InProcess
from .swap.view import StoreView, View


class Reader:
    """Each call reads the version that is live at that moment. Threads may share it.

    `cache` is a local folder, needed for a store in a bucket.
    """

    def __init__(self, store: str | os.PathLike[str], cache: str | None = None) -> None:
        root, _, self._name = Store(store).location.rpartition("/")
        self._following = InProcess(root or "/", ServerOptions(cache=cache), View, self._name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._following.close()

    @property
    def version(self) -> str:
        return self._live().version

    def get(self, key: bytes | str) -> bytes | None:
        try:
            return self._live().get(key)
        except DamagedError:
            self._doubt()
            raise

    def get_many(self, keys: Iterable[bytes | str]) -> list[bytes | None]:
        try:
            return self._live().get_many(keys)
        except DamagedError:
            self._doubt()
            raise

    def value(self, key: bytes | str | int) -> Any:
        """As the store's value type says: parsed JSON, a str, or bytes. None for a miss."""
        return self.values([key])[0]

    def values(self, keys: Iterable[Any]) -> list[Any]:
        snapshot = self._live()
        try:
            return [as_python(value, snapshot.value_type) for value in snapshot.get_many(keys)]
        except DamagedError:
            self._doubt()
            raise

    def scan(
        self,
        prefix: bytes | str = b"",
        start: bytes | str | None = None,
        end: bytes | str | None = None,
    ) -> Iterator[tuple[bytes, bytes]]:
        return self._live().scan(prefix, start, end)

    def snapshot(self) -> AbstractContextManager[Snapshot]:
        """For several reads from one version: `with reader.snapshot() as snapshot`."""
        return nullcontext(self._live())

    def recommendations(
        self, user: str, n: int | None = None, exclude: Iterable[str] = ()
    ) -> dict[str, Any]:
        """As the HTTP route gives them: `version`, `source` and `items`."""
        if n is not None and n < 1:
            raise ValueError("n is a whole number from 1")
        snapshot, excluded = self._live(), [item.encode() for item in exclude]
        try:
            ((source, items),) = stored_lists.for_users(snapshot, [str(user).encode()], n, excluded)
        except DamagedError:
            self._doubt()
            raise
        return {
            "version": snapshot.version,
            "source": source.decode(),
            "items": orjson.loads(items),
        }

    def status(self) -> dict[str, Any]:
        return status.of_store(self._store(), self._following.get())

    def _doubt(self) -> None:
        self._following.get().doubt(self._name, self.version)

    def _store(self) -> StoreView:
        view = self._following.get()
        if store := view.current().get(self._name):
            return store
        raise NotFoundError(view.source_error or f"there is no store {self._name}")

    def _live(self) -> Snapshot:
        store = self._store()
        is_due = store.opened and perf_counter_ns() > store.opened.look_at
        if is_due and self._following.get().look_at(store):
            store = self._store()
        if store.live is None:
            raise NotFoundError(store.error or f"{self._name} has no live version")
        return store.live
