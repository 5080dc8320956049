"""The lists as methods, the same on a `Reader` and on a `Client`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from operator import index
from typing import Any

from ..store.model.model import Wanted

type Json = dict[str, Any]
Id = str | int
type Ids = Id | Iterable[Id]
# "genre:horror", or {"genre": ["horror", "war"]}
type Where = str | Iterable[str] | Mapping[str, Ids]


class Listing(ABC):
    """Each method gives what its route does: `version`, `source` and `items`.

    Each also takes the keywords `offset`, `where` and `explain`.
    """

    def recommendations(
        self,
        user: Id | None = None,
        n: int | None = None,
        exclude: Ids = (),
        *,
        users: Iterable[Id] | None = None,
        **more: Any,
    ) -> Json:
        """For a user, with today's clicks as `item`, or for those alone. `users` gives `lists`."""
        wanted = _wanted(n, exclude, **more)
        if users is None:
            return self._list("recommendations", _bytes(user), wanted)
        if user is not None or wanted.items:
            raise TypeError("a batch of users takes neither `user` nor `item`")
        return self._batch(list(_each(users)), wanted)

    def for_basket(self, items: Ids, n: int | None = None, exclude: Ids = (), **more: Any) -> Json:
        return self.recommendations(None, n, exclude, item=items, **more)

    def similar(self, item: Id, n: int | None = None, exclude: Ids = (), **more: Any) -> Json:
        return self._list("similar", _needed(item), _wanted(n, exclude, (), **more))

    def together(self, item: Ids, n: int | None = None, exclude: Ids = (), **more: Any) -> Json:
        """With one item, or with a cart."""
        return self._list("together", b"", _wanted(n, exclude, item, **more))

    def again(self, user: Id, n: int | None = None, exclude: Ids = (), **more: Any) -> Json:
        return self._list("again", _needed(user), _wanted(n, exclude, (), **more))

    def popular(self, n: int | None = None, exclude: Ids = (), **more: Any) -> Json:
        return self._list("popular", b"", _wanted(n, exclude, (), **more))

    @abstractmethod
    def _list(self, route: str, subject: bytes, wanted: Wanted) -> Json: ...

    @abstractmethod
    def _batch(self, users: list[bytes], wanted: Wanted) -> Json: ...


def _wanted(
    n: int | None,
    exclude: Ids,
    item: Ids = (),
    offset: int = 0,
    where: Where = (),
    explain: bool = False,
) -> Wanted:
    if (n is not None and index(n) < 1) or index(offset) < 0:
        raise ValueError("n is a whole number from 1, and offset one from 0")
    if where and isinstance(where, Mapping):
        # No item has the empty value, so a facet without any lets none through.
        where = [f"{n}:{v.decode()}" for n, values in where.items() for v in _each(values) or [b""]]
    return Wanted(n, offset, _each(exclude), _each(where), explain, _each(item))


def _each(ids: Any) -> tuple[bytes, ...]:
    if type(ids) is tuple and not ids:
        return ()
    return (
        tuple(map(_bytes, ids))
        if isinstance(ids, Iterable) and not isinstance(ids, str | bytes)
        else (_bytes(ids),)
    )


def _needed(name: Id) -> bytes:
    if not (encoded := _bytes(name)):
        raise ValueError("the ID is empty")
    return encoded


def _bytes(name: Any) -> bytes:
    return name if isinstance(name, bytes) else b"" if name is None else str(name).encode()
