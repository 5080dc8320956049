from ...store import Store
from ...store.log.record import Release
from ...store.storage.numbered import file_name
from ...store.version import manifest


class RestoreDetector:
    """Tells a store that was restored from a backup from one that lost its last records.

    Both have a log that has gone back. To follow a loss could revive a withdrawn version, so the
    earlier record counts only once a command has built on it, or if what was live is gone too.
    """

    def __init__(self) -> None:
        self._seen: Release | None = None

    def is_to_be_followed(self, store: Store, found: Release, known: Release) -> bool:
        seen, self._seen = self._seen, found
        if (found.time, found.nanoseconds) > (known.time, known.nanoseconds):
            return True
        is_at_rest = seen == found  # so no restore is still writing records
        return is_at_rest and not (known.live and store.folder(known.live).exists(manifest.FILE))

    def end(self) -> None:
        self._seen = None


def went_back(store: Store, known: Release) -> str:
    return (
        f"{store.log.folder.locate(file_name(known.number))} is missing. If the store was "
        "restored from a backup, it is followed again from its next command on"
    )
