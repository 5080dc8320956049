"""Versions of sorted, immutable tables, and the log that says which one is live."""

from .errors import DamagedError, LimitError, NightkvError, NotFoundError, RefusedError
from .snapshot import Snapshot
from .store import Store
from .version.manifest import Manifest

__all__ = [
    "DamagedError",
    "LimitError",
    "Manifest",
    "NightkvError",
    "NotFoundError",
    "RefusedError",
    "Snapshot",
    "Store",
]
