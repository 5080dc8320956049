"""The embedded reader: a store within a program, following releases as a server does."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

from msgspec import json

from ..store import DamagedError, NotFoundError, Snapshot, Store
from ..store.model.model import Wanted
from ..store.model.selection import Hidden
from ..store.table.json_values import as_python
from .listing import Json, Listing
from .lists import queries
from .lists.hiding import HidingView
from .lists.kinds import BY_ROUTE
from .options import ServerOptions
from .status import status
from .swap.in_process import InProcess
from .swap.store_view import StoreView


class Reader(Listing):
    """Each call reads the version that is live at that moment. Threads may share it.

    `cache` is a local folder, needed for a store in a bucket.
    """

    def __init__(self, store: str | os.PathLike[str], cache: str | None = None) -> None:
        root, _, self._name = Store(store).location.rpartition("/")
        self._following = InProcess(
            root or "/", ServerOptions(cache=cache, stores=[self._name]), HidingView
        )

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
            self._request_recheck()
            raise

    def get_many(self, keys: Iterable[bytes | str]) -> list[bytes | None]:
        try:
            return self._live().get_many(keys)
        except DamagedError:
            self._request_recheck()
            raise

    def value(self, key: bytes | str | int) -> Any:
        """As the store's value type says: parsed JSON, a str, or bytes. None for a miss."""
        return self.values([key])[0]

    def values(self, keys: Iterable[Any]) -> list[Any]:
        snapshot = self._live()
        try:
            return [as_python(value, snapshot.value_type) for value in snapshot.get_many(keys)]
        except DamagedError:
            self._request_recheck()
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

    def status(self) -> dict[str, Any]:
        return status.of_store(self._store(), self._following.get(), lambda _: True)

    def _list(self, route: str, subject: bytes, wanted: Wanted) -> Json:
        query = BY_ROUTE[route, bool(subject)].query
        version, (source, items) = self._ask(query, subject, wanted)
        return {"version": version, "source": source.decode(), "items": json.decode(items)}

    def _batch(self, users: list[bytes], wanted: Wanted) -> Json:
        version, found = self._ask(queries.for_users, users, wanted)
        listed = [
            {"source": source.decode(), "items": json.decode(items)} for source, items in found
        ]
        return {"version": version, "lists": listed}

    def _ask[Subject, Answer](
        self,
        query: Callable[[Snapshot, Subject, Wanted, Hidden], Answer],
        subject: Subject,
        wanted: Wanted,
    ) -> tuple[str, Answer]:
        snapshot = self._live()
        try:
            hidden = self._following.get().hidden_for(snapshot)
            return snapshot.version, query(snapshot, subject, wanted, hidden)
        except DamagedError:
            self._request_recheck()
            raise

    def _request_recheck(self) -> None:
        self._following.get().request_recheck(self._name, self.version)

    def _store(self) -> StoreView:
        view = self._following.get()
        if store := view.checked(self._name):
            return store
        raise NotFoundError(view.source_trouble(bool) or f"there is no store {self._name}")

    def _live(self) -> Snapshot:
        store = self._store()
        if store.live is None:
            raise NotFoundError(store.error or f"{self._name} has no live version")
        return store.live
