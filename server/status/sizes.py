"""The bytes that a store takes on this server, as its files show them."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...store.version import manifest
from ..swap.store_view import StoreView


class Sizes(NamedTuple):
    version_bytes: int | None
    # For a root in a bucket.
    cache_bytes: int | None = None
    download_bytes: int | None = None
    download_total_bytes: int | None = None


def sizes_of(store: StoreView, is_cached: bool) -> Sizes:
    served = store.live.manifest.size if store.live else None
    if not is_cached:
        return Sizes(served)
    wholes = {kept["name"]: kept["bytes"] for kept in store.announced["state"]["versions"]}
    cached: dict[int, int] = {}  # by inode, as versions may share tables
    fetched = to_fetch = 0
    for folder in Path(store.store.location).glob("versions/*"):
        files = _files_in(folder)
        cached |= files
        if not (folder / manifest.FILE).exists():  # which comes last
            fetched += sum(files.values())
            to_fetch += wholes.get(folder.name, 0)
    return Sizes(served, sum(cached.values()), min(fetched, to_fetch), to_fetch)


def _files_in(folder: Path) -> dict[int, int]:
    """Their sizes by inode."""
    sizes = {}
    for file in folder.glob("*"):
        with suppress(FileNotFoundError):
            status = file.stat()
            sizes[status.st_ino] = status.st_size
    return sizes
