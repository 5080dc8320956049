"""Who is asking, and which stores they may read."""

import threading
from collections.abc import Sequence
from weakref import WeakValueDictionary

from ..options import ServerOptions, matches
from ..swap.shared import SharedDocument
from ..swap.store_view import StoreView
from ..swap.view import View
from .tokens import digest_of


class Caller:
    """The holder of one token. Connections keep it, so a change to its entry is made in place."""

    def __init__(self, served: Sequence[str], name: str = "", stores: Sequence[str] = "*") -> None:
        self._served = served
        self.allow(name, stores)

    def allow(self, name: str, stores: Sequence[str]) -> None:
        self.name, self._stores = name, stores
        self._verdicts: dict[str, bool] = {}
        self.is_revoked = False
        self.grant = object()  # under which others may remember what it is allowed; so it is last

    def revoke(self) -> None:
        self.allow(self.name, ())
        self.is_revoked = True

    def may_read(self, store: str) -> bool:
        """Ask only of stores that exist, as the answers are remembered."""
        verdicts = self._verdicts
        if store not in verdicts:
            verdicts[store] = matches(store, self._served) and matches(store, self._stores)
        return verdicts[store]

    def stores_in(self, view: View) -> dict[str, StoreView]:
        return {name: s for name, s in sorted(view.current().items()) if self.may_read(name)}


class Callers:
    """Threads may share it."""

    def __init__(self, tokens: SharedDocument, options: ServerOptions) -> None:
        self._tokens, self._options = tokens, options
        self._lock, self._generation = threading.Lock(), 0
        self._by_digest: dict[str, Caller] = {}
        # A connection may keep a revoked one, and its token may come back.
        self._remembered = WeakValueDictionary[str, Caller]()
        self.error: str | None = None
        self.anyone = Caller(options.stores)  # for what needs no token

    def of(self, token: bytes) -> Caller | None:
        if not self._options.needs_token:
            return self.anyone
        self.catch_up()
        return self._by_digest.get(digest_of(token))

    def catch_up(self) -> None:
        if self._tokens.generation[0] == self._generation:
            return
        with self._lock:
            generation, document = self._tokens.read()
            callers = {}
            for digest, entry in document["callers"].items():
                nobody = Caller(self._options.stores, "", ())
                callers[digest] = self._remembered.setdefault(digest, nobody)
                callers[digest].allow(*entry)
            for digest in self._by_digest.keys() - callers.keys():
                self._by_digest[digest].revoke()
            self.error = document["error"]
            self._by_digest, self._generation = callers, generation
