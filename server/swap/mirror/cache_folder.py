"""One process's folder within `--cache`. Several may share that, as forked workers must."""

import fcntl
import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

from xxhash import xxh3_64_hexdigest


class CacheFolder:
    """It has a name of its own, so that eviction can't touch anything else under the given one."""

    def __init__(self, cache: str, root: str) -> None:
        self._first = first = Path(cache, xxh3_64_hexdigest(root.encode()))
        for number in count():
            folder = first.with_name(f"{first.name}-{number}") if number else first
            folder.mkdir(parents=True, exist_ok=True)
            if (lock := _locked(folder)) is not None:
                self.path, self._lock = str(folder), lock
                break
        if number and not os.listdir(folder):  # as links, the tables take no more disk or memory
            with suppress(OSError):
                shutil.copytree(first, folder, copy_function=os.link, dirs_exist_ok=True)
        for unfinished in folder.rglob(".*.tmp"):
            unfinished.unlink()

    def close(self) -> None:
        os.close(self._lock)

    def sweep(self) -> None:
        """Empty the folders that nobody holds, whose versions nobody would prune or forget."""
        for folder in self._first.parent.glob(f"{self._first.name}*"):
            if (lock := _locked(folder)) is not None:
                for store in folder.iterdir():
                    shutil.rmtree(store, ignore_errors=True)
                os.close(lock)


def _locked(folder: Path) -> int | None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor
