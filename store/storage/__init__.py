"""Where a store's files lie: a folder on a disk, or a prefix in a bucket."""

import os

from ..errors import NightkvError
from .base import Mapped, Storage
from .folder import Folder

__all__ = ["Folder", "Mapped", "Storage", "is_url", "open_storage"]


def is_url(location: str) -> bool:
    return "://" in location


def open_storage(location: str | os.PathLike[str]) -> Storage:
    location = os.fspath(location)
    if not is_url(location):
        return Folder(os.path.abspath(location))
    if not location.startswith("s3://"):
        raise NightkvError(f"{location}: a store is a path or an s3:// URL")
    from .bucket import Bucket

    return Bucket(location.rstrip("/"))
