"""`nightkv forget`: takes customers out of a store's versions and of the builder's own files."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from ..store import NightkvError, Store
from ..store.forgotten import Forgotten
from ..store.releases.forgetting import Forgetting, begin_forgetting, forget_in_versions
from .builds import PathLike
from .workspace import clear_rows_before, workspace_of

_SAVED_AS_FLOAT = re.compile(rb"(-?(?:0|[1-9][0-9]*))\.0")


def forget(
    store: Store | PathLike, ids: Iterable[str | bytes], work_dir: str | None = None
) -> Forgetting:
    """Erase users from a `recommend` store, or keys from any other, and keep them out for good."""
    store = store if isinstance(store, Store) else Store(store)
    names = _as_stored(store, ids)
    begin_forgetting(store, names)
    for workspace in {workspace_of(store, work_dir), workspace_of(store, None)}:
        clear_rows_before(workspace, Forgotten.of(store))
    return forget_in_versions(store, names)


def undo_forgetting(store: Store | PathLike, ids: Iterable[str | bytes]) -> int:
    """Let later builds use the IDs again. Return how many had been forgotten."""
    store = store if isinstance(store, Store) else Store(store)
    return Forgotten.change(store, _as_stored(store, ids), forget=False)


def _as_stored(store: Store, ids: Iterable[str | bytes]) -> set[bytes]:
    if isinstance(ids, str | bytes):
        raise TypeError("give a list of IDs")
    names = set(filter(None, map(os.fsencode, ids)))
    if _holds_ids(store):  # such a job reads 17850.0 as 17850
        return {whole[1] if (whole := _SAVED_AS_FLOAT.fullmatch(n)) else n for n in names}
    return names


def _holds_ids(store: Store) -> bool:
    for version in store.state().versions:
        with suppress(NightkvError):
            manifest = store.manifest(version)
            return manifest.has_lists or manifest.job == "top"
    return False
