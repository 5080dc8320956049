"""The items that `--hide-from` keeps out of lists. They outlive their store, and a worker."""

import re
from collections.abc import Iterator
from contextlib import suppress

from ...store import NightkvError, NotFoundError, Snapshot
from ...store.model import keys
from ...store.model.model import Model, Wanted
from ...store.model.selection import NOTHING_HIDDEN, Hidden
from ..swap.shared import SharedDocument
from ..swap.store_view import StoreView
from ..swap.view import View

_SAVED_AS_FLOAT = re.compile(rb"(-?(?:0|[1-9][0-9]*))\.0")
_TELLING_KEYS = 10  # fewer may well all be items that the shop has never had


class NotHiddenError(NotFoundError):
    """Lists would show what is sold out."""

    def __str__(self) -> str:
        return "there are no lists until the store that --hide-from names has been loaded"


class HidingView(View):
    """A process's view of all stores, and of what their lists must not show."""

    def __init__(self, shared: SharedDocument, last_known: SharedDocument | None = None) -> None:
        super().__init__(shared)
        self._last_known = last_known or SharedDocument()  # by any worker
        self._known: dict[str, Hidden] = {}  # by store
        self._unshared: dict[str, StoreView] = {}
        self._misfits: dict[tuple[str, str], str | None] = {}  # by the two fingerprints

    def hidden_for(self, snapshot: Snapshot) -> Hidden:
        """What its lists must not show. While that store can't be read, the last known holds."""
        if not (name := hide_from(snapshot)):
            return NOTHING_HIDDEN
        store = self.stores.get(name)
        if store and store.live and not store.fault:
            self._read(store)
        if name not in self._known:
            self._inherit(name)
        # Only as a last resort: a version that stands in for a damaged one is older.
        if name not in self._known and store:
            self._read(store)
        if name not in self._known:
            raise NotHiddenError
        return self._known[name]

    def hiding_trouble(self, snapshot: Snapshot | None) -> str | None:
        """It does not name that store, which its caller may have no right to know."""
        if not (snapshot and snapshot.model and (name := hide_from(snapshot))):
            return None
        store = self.stores.get(name)
        fault = f"the store to hide from is {'damaged' if store and store.fault else 'missing'}"
        try:
            hidden = self.hidden_for(snapshot)
        except NotHiddenError:
            return f"{fault}, so no list is given"
        if (
            not (store and store.live)
            or store.fault
            or store.live.fingerprint != hidden.fingerprint
        ):
            return f"{fault}, so its last known keys are hidden"
        if (pair := (snapshot.fingerprint, hidden.fingerprint)) not in self._misfits:
            if len(self._misfits) > len(self.stores):
                self._misfits = {}
            with suppress(NightkvError):
                self._misfits[pair] = _misfit(snapshot.model, hidden)
        return self._misfits.get(pair)

    def tidy(self) -> None:
        """Also leave what is known for the workers to come."""
        super().tidy()
        for name in list(self._unshared):
            store = self._unshared.pop(name)
            hidden, origin = self._known[name], store.announced["origin"]
            with self._last_known.editing() as document:
                theirs = document.get(name)
                if not theirs or theirs["origin"] != origin or theirs["release"] < store.release:
                    document[name] = {
                        "origin": origin,
                        "release": store.release,
                        "fingerprint": hidden.fingerprint,
                        "items": [item.decode("latin-1") for item in hidden.items],
                    }

    def _inherit(self, name: str) -> None:
        if known := self._last_known.read()[1].get(name):
            items = frozenset(item.encode("latin-1") for item in known["items"])
            self._known[name] = Hidden(known["fingerprint"], items)

    def _read(self, store: StoreView) -> None:
        known = self._known.get(store.name, NOTHING_HIDDEN)
        if store.live and store.live.fingerprint != known.fingerprint:
            with suppress(NightkvError):
                items = frozenset(_items_in(store.live))
                self._known[store.name] = Hidden(store.live.fingerprint, items)
                self._unshared[store.name] = store


def hide_from(snapshot: Snapshot) -> str | None:
    return snapshot.model.serving.hide_from if snapshot.model else None


def _items_in(snapshot: Snapshot) -> Iterator[bytes]:
    """`load` takes a key as it is written, and `recommend` reads the item 100.0 as 100."""
    for key, _ in snapshot.scan():
        whole = _SAVED_AS_FLOAT.fullmatch(key) if key.endswith(b".0") else None
        yield whole[1] if whole else key


def _misfit(model: Model, hidden: Hidden) -> str | None:
    if hidden.items and model.listed(Model.popular, b"", Wanted(n=1), hidden)[1] == b"[]":
        return "the store to hide from has every item, so all lists are empty"
    known = (
        model.tables.get(prefix + item[: keys.LONGEST_ID]) is not None
        for item in hidden.items
        for prefix in (keys.NUMBER, keys.NEW_ITEM)
    )
    if len(hidden.items) >= _TELLING_KEYS and not any(known):
        return "no key of the store to hide from is an item, so nothing is hidden"
    return None
