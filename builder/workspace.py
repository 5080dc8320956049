"""Where a build keeps its scratch files and its ledger."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from xxhash import xxh3_64_hexdigest

from ..store import Store
from ..store.storage import is_url


def workspace_of(store: Store, work_dir: str | None) -> Path:
    """Inside a local store by default, so that deleting the store deletes its customers' rows."""
    if work_dir is None and not is_url(store.location):
        return Path(store.location, ".work")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nightkv")
    name = f"{store.name}-{xxh3_64_hexdigest(store.location.encode())}"
    return Path(work_dir or cache, name).absolute()


@contextmanager
def scratch_in(workspace: Path) -> Iterator[str]:
    """A new folder, locked while in use. Those that killed builds left are cleared first."""
    workspace.mkdir(0o700, parents=True, exist_ok=True)
    clear_dead_scratch(workspace)
    with _locked(workspace, fcntl.LOCK_EX):
        scratch = tempfile.mkdtemp(prefix="scratch-", dir=workspace)
        lock = _locked(Path(scratch), fcntl.LOCK_EX)
    with lock:
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def clear_dead_scratch(workspace: Path) -> None:
    for scratch in workspace.glob("scratch-*"):
        # Under the workspace's lock, a folder that has just been made has its own lock too.
        with (
            suppress(OSError),
            _locked(workspace, fcntl.LOCK_EX),
            _locked(scratch, fcntl.LOCK_EX | fcntl.LOCK_NB),
        ):
            shutil.rmtree(scratch)


def _locked(folder: Path, how: int) -> IO[str]:
    lock = (folder / "lock").open("w")
    try:
        fcntl.flock(lock, how)
    except OSError:
        lock.close()
        raise
    return lock
