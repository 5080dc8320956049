"""The ledger: finished map work, remembered by what went into it.

LMDB holds each task's `Output`; the rows stay in the file that the task wrote, linked in here.
Deleting the whole folder costs one cold build and nothing else.
"""

import errno
import os
import pickle
import shutil
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import lmdb
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from ..errors import JobError
from ..inputs.file import InputFile
from .dependencies import dependencies_of, is_ours, source_of
from .spill import checksum_of
from .task import Output, Work
from .workspace import locked_ledger

_NEARLY_FULL = 64 << 20
_HEADROOM = 4 << 20  # the map is no larger than it must be, as address space may be limited


class Ledger:
    def __init__(self, workspace: Path, job: type, only_files: Set[str] | None = None) -> None:
        """`only_files` has the checksums of the only inputs whose rows are worth their room."""
        self._workspace = workspace
        self._job = job
        self._only_files = only_files
        # Only its author can vouch for a job's code, so our jobs' `cache` doesn't cover it.
        author = next(kind for kind in self._job.__mro__ if "cache" in vars(kind))
        self._author_opted_in = not is_ours(author)
        if self._author_opted_in and not source_of(author.__module__):
            raise JobError("a job with cache = True must be defined in a file")
        self._stages = 0
        self._used: set[str] = set()

    def keys(self, work: Work, tasks: list[object]) -> list[str] | None:
        """A key for each task of the next stage; None if the stage can't be kept."""
        self._stages += 1
        stage, has_user_code = dependencies_of(work, self._job)
        if has_user_code and not self._author_opted_in:
            return None
        if has_user_code:  # its file may reach a helper in ways that no digest follows
            stage += xxh3_128_hexdigest(
                b"".join(source_of(k.__module__) for k in self._job.__mro__)
            )
        keys = [f"{self._stages}-{xxh3_128_hexdigest(f'{stage}{t!r}'.encode())}" for t in tasks]
        self._used.update(keys)
        # Before the stage runs, so that an earlier night's rows never take tonight's room.
        self._drop(lambda key: key.startswith(f"{self._stages}-") and key not in self._used)
        return keys

    def recall(self, keys: list[str], new_file: Callable[[], str]) -> dict[int, Output]:
        """The outputs that are known and intact, by their keys' positions."""
        found = {}
        with locked_ledger(self._workspace) as folder, _entries(folder) as entries:
            for number, key in enumerate(keys):
                entry = entries.get(key.encode(), b"")
                if entry[:16] != xxh3_128_digest(entry[16:]):
                    continue
                output, file = pickle.loads(entry[16:]), new_file()
                with suppress(FileNotFoundError):
                    # A link of our own, so that an overlapping build can't evict it from under us.
                    os.link(folder / key, file)
                    if checksum_of(file) == output.checksum:
                        pieces = [piece._replace(file=file) for piece in output.pieces]
                        found[number] = replace(output, file=file, pieces=pieces)
        return found

    def remember(self, key: str, files: list[InputFile], output: Output) -> None:
        if self._only_files is not None and not {f.checksum for f in files} <= self._only_files:
            return
        entry = pickle.dumps(replace(output, checksum=checksum_of(output.file)))
        with locked_ledger(self._workspace) as folder, _entries(folder, len(entry)) as entries:
            (folder / key).unlink(missing_ok=True)
            with suppress(PermissionError):  # a file system without hard links has no ledger
                os.link(output.file, folder / key)
                entries.put(key.encode(), xxh3_128_digest(entry) + entry)

    def drop_unused(self) -> None:
        self._drop(lambda key: key not in self._used)

    def _drop(self, is_unwanted: Callable[[str], bool]) -> None:
        with locked_ledger(self._workspace) as folder:
            with _entries(folder) as entries:
                known = {bytes(key).decode(): entry for key, entry in entries.cursor()}
            files = {file.name for file in folder.iterdir() if file.suffix != ".mdb"}
            if not (unwanted := set(filter(is_unwanted, known.keys() | files))):
                return
            # LMDB would keep a deleted entry's bytes in its free pages, so it is written anew.
            for name in (*unwanted, "data.mdb"):
                (folder / name).unlink(missing_ok=True)
            kept = [(key.encode(), known[key]) for key in known.keys() - unwanted]
            with _entries(folder, sum(len(entry) + 4096 for _, entry in kept)) as entries:
                entries.cursor().putmulti(kept)


@contextmanager
def _entries(folder: Path, adding: int = 0) -> Iterator[lmdb.Transaction]:
    def opened() -> lmdb.Environment:
        size = data.stat().st_size if (data := folder / "data.mdb").exists() else 0
        room = size + 2 * adding + _HEADROOM
        return lmdb.open(str(folder), map_size=room, lock=False, metasync=False, mode=0o700)

    try:
        try:
            environment = opened()
        except lmdb.Error:
            shutil.rmtree(folder, ignore_errors=True)
            environment = opened()
        with environment, environment.begin(write=True) as transaction:
            yield transaction
    except lmdb.Error as error:
        shutil.rmtree(folder, ignore_errors=True)
        # LMDB takes a short write for an input/output error.
        if shutil.disk_usage(folder.parent).free < _NEARLY_FULL:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
        raise OSError(f"the ledger {folder} failed and was cleared: {error}") from error
