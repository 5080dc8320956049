"""Copies versions and whole stores between disks and buckets, verifying them on the way."""

from collections.abc import Callable, Iterable

from .errors import RefusedError
from .folders import check_may_become_store
from .forgotten import Forgotten
from .manifest import Manifest, TableInfo
from .releases.log import file_name
from .releases.retention import delete_files, unlisted
from .storage import Storage
from .store import Store
from .table.file import verified

type Pace = Callable[[Iterable[bytes]], Iterable[bytes]]


def copy_table(origin: Storage, folder: Storage, table: TableInfo, pace: Pace = iter) -> None:
    with folder.staging() as staged:
        chunks = verified(origin.stream(table.file), origin.locate(table.file), table)
        staged.writelines(pace(chunks))
        folder.keep(staged, table.file)


def copy_version(source: Store, target: Store, manifest: Manifest, pace: Pace = iter) -> None:
    """Copy the tables that the target's folder lacks, and the manifest last."""
    origin, folder = source.folder(manifest.version), target.folder(manifest.version)
    for table in manifest.all_tables:
        if not folder.exists(table.file):
            copy_table(origin, folder, table, pace)
    manifest.save(folder)


def copy_store(source: Store, target: Store) -> int:
    """Copy the kept versions and the history. Run again, it catches up. Return the last record."""
    check_may_become_store(target)
    state, theirs = source.state(), target.log.highest()
    if theirs > state.number or (theirs and source.log.read(theirs) != target.log.read(theirs)):
        raise RefusedError(f"{target.location} already has a history of its own")
    Forgotten.of(source).save(target)
    for version in state.versions:
        copy_version(source, target, source.whole_manifest(version))
    for name in (source.storage / "retired").names():
        (target.storage / "retired").create(name, b"")
    # The highest goes first, so that no server ever takes a past record for the present.
    for number in sorted(set(source.log.numbers()) - set(target.log.numbers()), reverse=True):
        if number <= state.number:
            target.log.folder.create(file_name(number), source.log.folder.read(file_name(number)))
    for version in {*unlisted(target, state), *state.deleting}:
        delete_files(target, version)
    target.log.set_room_aside()
    return state.number
