"""Copies versions and whole stores between disks and buckets, verifying them on the way."""

from ..erasure.forgotten import delete_lists_before, folder_of
from ..errors import DamagedError, NotFoundError, RefusedError
from ..log.record import Release
from ..retention.foreign_files import check_may_become_store
from ..retention.pruning import delete_files
from ..storage.numbered import file_name
from ..store import Store
from ..table.file import Pace, copy_table
from ..version.manifest import Manifest


def copy_version(
    source: Store,
    target: Store,
    manifest: Manifest,
    pace: Pace = iter,
    *,
    stays_cached: bool = True,
) -> None:
    """Copy the tables that the target's folder lacks, and the manifest last."""
    origin, folder = source.folder(manifest.version), target.folder(manifest.version)
    for table in manifest.all_tables:
        if not folder.exists(table.file):
            copy_table(origin, folder, table, pace)
            if not stays_cached:
                folder.evict(table.file)
    manifest.save(folder)


def copy_store(source: Store, target: Store) -> int:
    """Copy the kept versions and the history. Run again, it catches up. Return the last record."""
    check_may_become_store(target)
    while True:
        source.check_exists()
        state = source.log.current()
        _check_same_history(source, target, min(state.number, target.log.highest()))
        try:
            _copy_files(source, target, state)
            break
        except NotFoundError, DamagedError, FileNotFoundError:
            if source.log.highest() == state.number:  # so it is not that they have been pruned
                raise
    known = target.log.highest()
    _check_same_history(source, target, known)
    # The highest goes first, so that no server ever takes a past record for the present.
    for number in sorted(set(source.log.numbers()) - set(target.log.numbers()), reverse=True):
        if number <= state.number:
            target.log.folder.create(file_name(number), source.log.folder.read(file_name(number)))
    _check_same_history(source, target, min(state.number, known + 1))
    delete_lists_before(target, state.forgotten)
    _delete_dropped(source, target)
    target.log.set_room_aside()
    return state.number


def _check_same_history(source: Store, target: Store, number: int) -> None:
    is_longer = target.log.highest() > source.log.highest()
    if is_longer or (number and source.log.read(number) != target.log.read(number)):
        raise RefusedError(f"{target.location} already has a history of its own")


def _copy_files(source: Store, target: Store, state: Release) -> None:
    if state.forgotten:
        name, lists = file_name(state.forgotten), folder_of(target)
        data = folder_of(source).read(name)
        if not lists.create(name, data) and lists.read(name) != data:
            lists.delete(name)  # a `forget` on the copy was killed before its record
            lists.create(name, data)
    for version in state.versions:
        copy_version(source, target, source.whole_manifest(version))


def _delete_dropped(source: Store, target: Store) -> None:
    """Only what the source has dropped for good, as another copy may be bringing later ones."""
    dropped = {name for name, claim in source.state().deleting.items() if claim.finished}
    retired = (source.storage / "retired").names()
    for name in set(retired) - set((target.storage / "retired").names()):
        (target.storage / "retired").create(name, b"")
    unwanted = dropped.union(retired) - target.state().versions.keys()
    for version in unwanted.intersection((target.storage / "versions").names()):
        delete_files(target, version)
