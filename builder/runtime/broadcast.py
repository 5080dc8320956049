"""Data that every task reads whole. It travels as a file, of which a machine has one copy."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

# A frame, and the hash table that a join builds over it.
RESIDENT_COPIES = 3


@dataclass(frozen=True)
class Broadcast:
    name: str  # its path on the driver
    path: Callable[[], str]
    resident: int = 0

    @property
    def checksum(self) -> str:
        with open(self.path(), "rb") as file:
            return hashlib.file_digest(file, "blake2s").hexdigest()

    def frame(self) -> pl.DataFrame:
        return pl.read_ipc_stream(self.path())

    def array(self) -> NDArray[Any]:
        """Mapped, so it costs no anonymous memory."""
        return np.asarray(np.load(self.path(), mmap_mode="r"))


def mapped_array(path: str, shape: tuple[int, ...], dtype: Any) -> np.memmap[Any, Any]:
    """A new array of zeros, in a file."""
    array = np.lib.format.open_memmap(path, "w+", dtype, tuple(map(int, shape)))
    if hasattr(os, "posix_fallocate"):  # a full disk must be an error now, not SIGBUS later
        with open(path, "r+b") as file:
            os.posix_fallocate(file.fileno(), 0, os.path.getsize(path))
    return array
