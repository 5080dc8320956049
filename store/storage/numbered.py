"""Folders of numbered files, each of which is created only if its number is free."""

import re

from ..errors import StorageError
from . import Storage

_FILE = re.compile(r"\d{10}\.json")


def file_name(number: int) -> str:
    return f"{number:010}.json"


def numbers_in(folder: Storage) -> list[int]:
    return [int(name[:10]) for name in _files_in(folder)]


def highest_in(folder: Storage) -> int:
    names = _files_in(folder)
    return int(names[-1][:10]) if names else 0


def _files_in(folder: Storage) -> list[str]:
    """In order. A listing that is cut short must not make a past file the present."""
    highest = None
    while True:
        names = sorted(filter(_FILE.fullmatch, folder.names()))
        before, highest = highest, int(names[-1][:10]) if names else 0
        if not folder.exists(file_name(highest + 1)):
            return names
        if highest == before:  # and so it is not just that another command has written since
            raise StorageError(f"the listing of {folder.location} leaves out files that are there")
