"""The ledger: finished map work, remembered by what went into it.

LMDB holds each task's `Output`; the rows stay in the file that the task wrote, linked in here.
Deleting the whole folder costs one cold build and nothing else.
"""

import fcntl
import os
import pickle
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import lmdb
import polars as pl
from xxhash import xxh3_64, xxh3_128, xxh3_128_digest, xxh3_128_hexdigest

from ..store.storage import Folder
from .flow.task import Output


class Ledger:
    def __init__(self, folder: Path, job: object) -> None:
        self._folder = folder
        self._job = (job, pl.__version__, _builder_checksum())
        self._used: set[str] = set()

    def key(self, *facts: object) -> str:
        key = xxh3_128_hexdigest(repr((self._job, facts)).encode())
        self._used.add(key)
        return key

    def recall(self, keys: list[str], new_file: Callable[[], str]) -> dict[int, Output]:
        """The outputs that are known and intact, by their keys' positions."""
        found = {}
        with self._transaction() as entries:
            for number, key in enumerate(keys):
                entry = entries.get(key.encode(), b"")
                if entry[:16] != xxh3_128_digest(entry[16:]):
                    continue
                output, file = pickle.loads(entry[16:]), new_file()
                with suppress(FileNotFoundError):
                    # A link of our own, so that an overlapping build can't evict it from under us.
                    os.link(self._folder / key, file)
                    if self._checksum(key) == output.checksum:
                        pieces = [piece._replace(file=file) for piece in output.pieces]
                        found[number] = replace(output, file=file, pieces=pieces)
        return found

    def remember(self, key: str, output: Output) -> None:
        entry = pickle.dumps(output)
        with self._transaction() as entries:
            (self._folder / key).unlink(missing_ok=True)
            os.link(output.file, self._folder / key)
            entries.put(key.encode(), xxh3_128_digest(entry) + entry)

    def forget_unused(self) -> None:
        with self._transaction() as entries:
            for key in list(entries.cursor().iternext(values=False)):
                if bytes(key).decode() not in self._used:
                    entries.delete(key)
            for file in self._folder.iterdir():
                if file.name not in self._used and file.suffix != ".mdb":
                    file.unlink()

    def _checksum(self, key: str) -> int:
        checksum = xxh3_64()
        for chunk in Folder(str(self._folder)).stream(key):
            checksum.update(chunk)
        return checksum.intdigest()

    @contextmanager
    def _transaction(self) -> Iterator["lmdb.Transaction"]:
        # LMDB's own lock allows one open a process and fails on NFS. A file lock has neither flaw.
        with open(self._folder.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                environment = self._open()
            except lmdb.Error:
                shutil.rmtree(self._folder)
                environment = self._open()
            try:
                with environment, environment.begin(write=True) as transaction:
                    yield transaction
            except lmdb.Error as error:
                shutil.rmtree(self._folder)
                raise OSError(
                    f"the ledger failed and was cleared, so try again: {error}"
                ) from error

    def _open(self) -> "lmdb.Environment":
        return lmdb.open(
            str(self._folder), map_size=1 << 36, lock=False, metasync=False, mode=0o700
        )


def _builder_checksum() -> str:
    """Changes with any upgrade that could change what a task gives."""
    checksum = xxh3_128()
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        checksum.update(source.read_bytes())
    return checksum.hexdigest()
