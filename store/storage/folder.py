import errno
import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from ..errors import StorageError, is_out_of_room
from .base import Mapped, Storage, map_file

HUGE_PAGE = 2 << 20
_MADV_COLLAPSE = 25  # Linux's, which Python does not name


class Folder(Storage):
    """A folder on a disk. A file is written under a hidden name, synced, then linked in."""

    def stream(self, name: str) -> Iterator[bytes]:
        with open(self.locate(name), "rb", buffering=0) as file:
            while chunk := file.read(1 << 18):
                yield chunk

    def map(self, name: str) -> Mapped:
        with open(self.locate(name), "rb", buffering=0) as file:
            if not (size := os.fstat(file.fileno()).st_size):
                return Mapped(b"", 0)
            data = map_file(file.fileno(), size)
        # Otherwise a lookup that misses the page cache reads a hundred pages that nobody wants.
        data.madvise(mmap.MADV_RANDOM)
        return Mapped(data, size)

    def warm(self, name: str) -> None:
        """Ask Linux to cache the file in huge pages, which spare each lookup a page-table walk."""
        mapped = self.map(name)
        if sys.platform == "linux" and isinstance(data := mapped.data, mmap.mmap):
            with data, suppress(OSError):  # the kernel may not do this, or have no room
                # A page at a time, so that other threads run in between.
                for at in range(0, mapped.size - HUGE_PAGE + 1, HUGE_PAGE):
                    data.madvise(_MADV_COLLAPSE, at, HUGE_PAGE)

    def evict(self, name: str) -> None:
        if sys.platform == "linux":
            with open(self.locate(name), "rb", buffering=0) as file:
                if os.fstat(file.fileno()).st_nlink == 1:  # else the live version may share it
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def exists(self, name: str) -> bool:
        return os.access(self.locate(name), os.F_OK)

    def names(self) -> list[str]:
        try:
            return os.listdir(self.location)
        except FileNotFoundError, NotADirectoryError:
            return []

    def create(self, name: str, data: bytes) -> bool:
        with self.staging() as staged:
            staged.write(data)
            return self._link(staged, name)

    def adopt(self, other: Storage, name: str) -> bool:
        make_folder(self.location)
        with suppress(OSError):
            os.link(other.locate(name), self.locate(name))
            _sync(self.location)
            return True
        return False

    def reserve(self, files: int, size: int) -> None:
        make_folder(self.location)
        for name in set(map(str, range(files))) - set(self.names()):
            with open(self.locate(name), "wb") as file:
                file.write(os.urandom(size))  # zeros would take no room on some file systems

    def create_from(self, reserve: Storage, name: str, data: bytes) -> bool:
        try:
            return self.create(name, data)
        except OSError as error:
            if not is_out_of_room(error):
                raise
            # A spare's own blocks are written over: freed ones may go to root, or to a rival.
            for spare in filter(str.isdigit, reserve.names()):
                taken = reserve.locate(f"{os.urandom(8).hex()}.tmp")
                with suppress(OSError):
                    os.rename(reserve.locate(spare), taken)
                    try:
                        with open(taken, "r+b") as staged:
                            staged.write(data)
                            staged.truncate()
                            os.chmod(taken, 0o444)
                            return self._link(staged, name)
                    finally:
                        os.unlink(taken)
                with suppress(OSError):
                    return self.create(name, data)
            raise

    @contextmanager
    def staging(self) -> Iterator[BinaryIO]:
        make_folder(self.location)
        name = f".{os.urandom(8).hex()}.tmp"
        try:
            with open(self.locate(name), "xb", opener=_create_read_only) as file:
                yield file
        except OSError as error:
            if is_out_of_room(error):
                error.filename = self.location
            raise
        finally:
            self.delete(name)

    def keep(self, staged: BinaryIO, name: str) -> None:
        self._link(staged, name)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.locate(name))

    def clear(self) -> None:
        super().clear()
        with suppress(FileNotFoundError):
            os.rmdir(self.location)

    def _link(self, staged: BinaryIO, name: str) -> bool:
        staged.flush()
        os.fsync(staged.fileno())
        try:
            os.link(staged.name, self.locate(name))
        except FileExistsError:
            return False
        except OSError as error:
            if error.errno in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                raise StorageError(
                    f"a store needs hard links, and {self.location} allows none: "
                    "use another file system, or a bucket's own URL"
                ) from None
            raise
        finally:
            # Also for the loser: it may go on to rely on the winner's file.
            _sync(self.location)
        return True


def make_folder(path: str) -> None:
    """Like `os.makedirs`, but each new folder survives a power cut."""
    if not os.path.isdir(path):
        parent = os.path.dirname(path)
        make_folder(parent)
        os.makedirs(path, exist_ok=True)
        _sync(parent)


def _create_read_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o444)


def _sync(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
