"""Which of a folder's files count, where Spark on Databricks has written it.

That writes in place. A write leaves `_started_ID` first and `_committed_ID` last, which lists
the files that it added and removed. Each file's name has the ID of its write.
"""

import re
from collections.abc import Callable, Collection

import msgspec

from ..errors import InputError

write_of = re.compile(r"-tid-(\d+)-").search


class _Commit(msgspec.Struct):
    added: set[str] = set()
    removed: set[str] = set()


def void_files(folder: str, names: Collection[str], read: Callable[[str], bytes]) -> set[str]:
    """Those that were replaced, or that a write left behind without committing them."""
    commits = {}
    for name in (name for name in names if name.startswith("_committed_")):
        try:
            commits[name] = msgspec.json.decode(read(name), type=_Commit)
        except msgspec.DecodeError:
            raise InputError(
                f"{folder}/{name} is unfinished or damaged: build afterwards"
            ) from None
    void = {name for commit in commits.values() for name in commit.removed}
    known = set(names)
    for name in names:
        if not (write := write_of(name)):
            continue
        if commit := commits.get(f"_committed_{write[1]}"):
            is_committed = name in commit.added
        else:
            is_committed = f"_started_{write[1]}" not in known
        if not is_committed:
            void.add(name)
    return void
