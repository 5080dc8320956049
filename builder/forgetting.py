"""`nightkv forget`: takes customers out of a store's versions and of the builder's own files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ..store import NightkvError, Store
from ..store.erasure import forgetting
from ..store.erasure.forgetting import Forgetting
from .options import PathLike
from .runtime.workspace import clear_rows_before, workspace_of


def forget(
    store: Store | PathLike,
    ids: Iterable[str | bytes],
    work_dir: str | None = None,
    *,
    visitors: bool = False,
    force: bool = False,
) -> Forgetting:
    """Erase users from a `recommend` store, or keys from any other, and keep them out for good.

    With `visitors`, the IDs are visitors'. With `force`, one that is not there is listed all the
    same, though another much like it is there.
    """
    store = store if isinstance(store, Store) else Store(store)
    work_dirs = {None, work_dir}

    def clear_work(forgotten: int) -> None:
        work_dirs.update(_work_dirs_of(store))
        for each in work_dirs:
            clear_rows_before(workspace_of(store, each), forgotten)

    return forgetting.forget(store, _as_bytes(ids), clear_work, visitors=visitors, force=force)


def undo_forgetting(
    store: Store | PathLike, ids: Iterable[str | bytes], *, visitors: bool = False
) -> int:
    """Let later builds use the IDs again. Return how many had been forgotten."""
    store = store if isinstance(store, Store) else Store(store)
    return forgetting.undo(store, _as_bytes(ids), visitors=visitors)


def _as_bytes(ids: Iterable[str | bytes]) -> set[bytes]:
    if isinstance(ids, str | bytes):
        raise TypeError("give a list of IDs")
    return set(filter(None, map(os.fsencode, ids)))


def _work_dirs_of(store: Store) -> Iterator[str | None]:
    for version in store.state().versions:
        with suppress(NightkvError):
            yield store.manifest(version).work_dir
