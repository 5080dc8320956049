"""Tells a store's own files from anybody else's, which nightkv neither deletes nor builds among."""

import os
import re
from contextlib import suppress

from ..errors import RefusedError
from ..storage import Storage
from ..store import Store, is_store

_FOLDERS = {"releases", "versions", "retired", "forgotten", "lost+found"}
_OWN_FILE = re.compile(r"(manifest|inputs|\d{10})\.json|\d{5}-[0-9a-f]{32}\.sst|\..*")


def foreign_files(folder: Storage) -> list[str]:
    """Those of a version's folder, or of the release log's."""
    return [folder.locate(name) for name in folder.names() if not _OWN_FILE.fullmatch(name)]


def foreign_entries(store: Store) -> list[str]:
    names = (name for name in store.storage.names() if name not in _FOLDERS and name[0] != ".")
    return sorted(map(store.storage.locate, names))


def check_may_become_store(store: Store) -> None:
    """A STORE that was left out must not turn the first input into one."""
    if store.log.highest():
        return
    _check_can_be_served(store)
    versions = store.storage / "versions"
    inner = [store.log.folder, *(versions / name for name in versions.names())]
    found = [
        *foreign_entries(store),
        *(file for folder in inner for file in foreign_files(folder)),
        *filter(os.path.isfile, (folder.location for folder in (store.storage, versions, *inner))),
    ]
    if found:
        what = "is a file" if found[0] == store.location else f"holds {found[0]}"
        raise RefusedError(
            f"{store.location} is no store, and {what}: a new store needs a new or empty folder. "
            "STORE comes before the inputs, as in `nightkv build top data/shop logs/`"
        )


def _check_can_be_served(store: Store) -> None:
    """A server follows the stores that lie directly in its root."""
    above = store.location.rpartition("/")[0]
    if above.endswith(":/"):
        raise RefusedError(f"a store is a folder within a bucket, as in {store.location}/data/shop")
    while above and not above.endswith(":/"):
        with suppress(OSError):  # credentials may not reach so far up
            if is_store(above):
                raise RefusedError(
                    f"{store.location} lies within the store {above}, where no server would "
                    "find it: put it beside that store"
                )
        above = above.rpartition("/")[0]


def stores_further_down(folder: Storage) -> str | None:
    """What to tell of a folder in a server's root that is no store, but has some."""
    inner = [name for name in sorted(folder.names())[:20] if is_store(folder.locate(name))]
    return (
        f"{folder.locate(inner[0])} is not served, as it lies too deep: serve {folder.location}"
        if inner
        else None
    )
