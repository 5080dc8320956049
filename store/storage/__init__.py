"""Where a store's files lie: a folder on a disk, or a prefix in a bucket."""

import os

from ..errors import NightkvError
from .base import Mapped, Storage
from .folder import Folder
lazy from .bucket import Bucket
lazy from .services import SPELLINGS

__all__ = ["Folder", "Mapped", "Storage", "bucket_url", "is_url", "open_storage"]


def is_url(location: str) -> bool:
    return "://" in location


def bucket_url(location: str) -> str | None:
    """In its usual spelling, or None if it is not in a bucket."""
    scheme, _, path = location.partition("://")
    return f"{SPELLINGS[scheme]}://{path}" if path and scheme in SPELLINGS else None


def open_storage(location: str | os.PathLike[str]) -> Storage:
    location = os.fspath(location)
    if not is_url(location):
        return Folder(os.path.abspath(location))
    if not (url := bucket_url(location)):
        raise NightkvError(f"{location}: a store is a path, or an s3://, gs:// or az:// URL")
    return Bucket(url.rstrip("/"))
