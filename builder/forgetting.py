"""`nightkv forget`: takes customers out of a store's versions and of the builder's own files."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import json

from ..store import Manifest, NightkvError, Store
from ..store.forgotten import Forgotten
from ..store.limits import MAX_KEY_BYTES
from ..store.model.keys import USER, VISITOR, VISITORS_OF
from ..store.releases.forgetting import Forgetting, begin_forgetting, forget_in_versions
from .options import PathLike
from .runtime.workspace import clear_rows_before, workspace_of

_SAVED_AS_FLOAT = re.compile(rb"(-?(?:0|[1-9][0-9]*))\.0")


def forget(
    store: Store | PathLike, ids: Iterable[str | bytes], work_dir: str | None = None
) -> Forgetting:
    """Erase users from a `recommend` store, or keys from any other, and keep them out for good."""
    store = store if isinstance(store, Store) else Store(store)
    names = _as_stored(store, ids)
    work_dirs = {None, work_dir, *(manifest.work_dir for manifest in _manifests(store))}
    begin_forgetting(store, names)
    for each in work_dirs:
        clear_rows_before(workspace_of(store, each), Forgotten.of(store))
    return forget_in_versions(store, names)


def undo_forgetting(store: Store | PathLike, ids: Iterable[str | bytes]) -> int:
    """Let later builds use the IDs again. Return how many had been forgotten."""
    store = store if isinstance(store, Store) else Store(store)
    return Forgotten.change(store, _as_stored(store, ids), forget=False)


def _as_stored(store: Store, ids: Iterable[str | bytes]) -> set[bytes]:
    if isinstance(ids, str | bytes):
        raise TypeError("give a list of IDs")
    names = set(filter(None, map(os.fsencode, ids)))
    latest = next(_manifests(store), None)
    if latest and latest.has_lists:  # the key will do for the ID, unless it is itself one
        with suppress(NightkvError), store.snapshot(latest.version) as lists:
            names = {n if lists.get(USER + n) else n.removeprefix(USER) for n in names}
    if latest and (latest.has_lists or latest.job == "top"):  # these read 17850.0 as 17850
        names = {whole[1] if (whole := _SAVED_AS_FLOAT.fullmatch(n)) else n for n in names}
    users = names | set(_linked(store, VISITOR, names))
    return users | {
        v.encode() for found in _linked(store, VISITORS_OF, users) for v in json.decode(found)
    }


def _linked(store: Store, prefix: bytes, names: set[bytes]) -> Iterator[bytes]:
    """A user and their visitor IDs are one person, in whichever version they were linked."""
    keys = [prefix + name for name in names if len(prefix + name) <= MAX_KEY_BYTES]
    for manifest in (m for m in _manifests(store) if m.serving and m.serving.has_visitors):
        with suppress(NightkvError), store.snapshot(manifest.version) as snapshot:
            yield from filter(None, snapshot.model.tables.get_many(keys) if snapshot.model else ())


def _manifests(store: Store) -> Iterator[Manifest]:
    for version in reversed(store.state().versions):
        with suppress(NightkvError):
            yield store.manifest(version)
