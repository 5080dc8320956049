from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from mmap import MADV_WILLNEED, PAGESIZE, PROT_READ, mmap
from typing import BinaryIO, Self


class Mapped:
    """A file's bytes in memory. `need` a range before reading it."""

    def __init__(self, data: mmap | bytes, size: int) -> None:
        self.data, self.size = data, size

    def need(self, start: int, end: int) -> None:
        """Nothing to do for a local file: the kernel pages it in."""

    def expect(self, start: int, size: int) -> None:
        """Start reading a range that will soon be needed."""
        if isinstance(self.data, mmap):
            self.data.madvise(MADV_WILLNEED, start - start % PAGESIZE, size)


class Storage(ABC):
    """Files that are created whole and never changed. A missing one is a `FileNotFoundError`."""

    def __init__(self, location: str) -> None:
        self.location = location

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.locate(name))

    def locate(self, name: str) -> str:
        return f"{self.location}/{name}"

    def read(self, name: str) -> bytes:
        return b"".join(self.stream(name))

    @abstractmethod
    def stream(self, name: str) -> Iterator[bytes]: ...

    @abstractmethod
    def map(self, name: str) -> Mapped: ...

    def warm(self, name: str) -> None:  # noqa: B027 (only a local file can be)
        """Make a file that has just been read as quick to look things up in as it can be."""

    def evict(self, name: str) -> None:  # noqa: B027 (likewise)
        """Drop a file from memory, but for the pages that a process has looked things up in."""

    @abstractmethod
    def exists(self, name: str) -> bool: ...

    @abstractmethod
    def names(self) -> list[str]:
        """The files and folders directly inside, in any order."""

    @abstractmethod
    def create(self, name: str, data: bytes) -> bool:
        """Create a file durably, unless its name is taken. Of racing callers, one wins."""

    @abstractmethod
    def staging(self) -> AbstractContextManager[BinaryIO]:
        """A local file for `keep` to name. If it is not kept, it vanishes."""

    @abstractmethod
    def keep(self, staged: BinaryIO, name: str) -> None:
        """Store a staged file durably, under a name that only this content can have."""

    def adopt(self, other: Storage, name: str) -> bool:
        """Take on another folder's file without copying its bytes here, if that can be done."""
        return False

    def reserve(self, files: int, size: int) -> None:  # noqa: B027 (only a disk fills up)
        """Set room aside in this folder, for `create_from`."""

    def create_from(self, reserve: Storage, name: str, data: bytes) -> bool:
        """As `create`. On a full disk, it uses room that was set aside in `reserve`."""
        return self.create(name, data)

    @abstractmethod
    def delete(self, name: str) -> None:
        """Delete a file, if it is there."""

    def clear(self) -> None:
        """Delete this folder and the files in it, if it is there."""
        for name in self.names():
            self.delete(name)


def map_file(descriptor: int, size: int, offset: int = 0) -> mmap:
    """Read-only. It holds no descriptor, so the number of tables is not bound by `ulimit -n`."""
    return mmap(descriptor, size, prot=PROT_READ, offset=offset, trackfd=False)
