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

from ...store import Store
from ...store.storage import is_url

_NEARLY_FULL = 100 << 20


def workspace_of(store: Store, work_dir: str | None) -> Path:
    """Inside a local store by default, so that deleting the store deletes its customers' rows."""
    if work_dir is None and not is_url(store.location):
        return Path(store.location, ".work")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nightkv")
    name = f"{store.name}-{xxh3_64_hexdigest(store.location.encode())}"
    return Path(work_dir or cache, name).absolute()


@contextmanager
def scratch_in(workspace: Path, forgotten: int) -> Iterator[str]:
    """A new folder, locked while in use. Those that killed builds left are cleared first."""
    workspace.mkdir(0o700, parents=True, exist_ok=True)
    clear_dead_scratch(workspace)
    with _locked(workspace, fcntl.LOCK_EX):
        scratch = tempfile.mkdtemp(prefix=f"scratch-{forgotten}-", dir=workspace)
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


@contextmanager
def locked_ledger(workspace: Path) -> Iterator[Path]:
    # LMDB's own lock allows one open a process and fails on NFS. A file lock has neither flaw.
    with open(workspace / "ledger.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield workspace / "ledger"


def clear_ledger(workspace: Path) -> None:
    if (workspace / "ledger").exists():
        with locked_ledger(workspace) as ledger:
            shutil.rmtree(ledger)


def make_room(workspace: Path) -> bool:
    """Clear what dead builds left and, on a nearly full disk, the ledger. Say if that went too."""
    clear_dead_scratch(workspace)
    is_full = (workspace / "ledger").exists() and shutil.disk_usage(workspace).free < _NEARLY_FULL
    if is_full:
        clear_ledger(workspace)
    return is_full


def clear_rows_before(workspace: Path, forgotten: int) -> None:
    """Clear all that was read under an earlier list of forgotten IDs, even in a running build."""
    for scratch in workspace.glob("scratch-*"):
        number = scratch.name.split("-")[1]
        if not number.isdecimal() or int(number) < forgotten:
            with suppress(FileNotFoundError):  # renamed first, so that nothing more is added
                shutil.rmtree(scratch.rename(workspace / f"scratch-ended-{os.urandom(8).hex()}"))
    clear_ledger(workspace)


def _locked(folder: Path, how: int) -> IO[str]:
    lock = (folder / "lock").open("w")
    try:
        fcntl.flock(lock, how)
    except OSError:
        lock.close()
        raise
    return lock
