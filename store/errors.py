import errno


class NightkvError(Exception):
    """A failure whose message is meant for the user: the cause and, where known, the remedy."""


class DamagedError(NightkvError):
    """A file of a store is not what was written."""

    def __init__(self, file: str, fault: str) -> None:
        super().__init__(file, fault)
        self.file = file
        self.fault = fault

    def __str__(self) -> str:
        return f"{self.file} is damaged: {self.fault}"


class LimitError(NightkvError, ValueError):
    """A key, a value or a name is past a stated limit."""


class NotFoundError(NightkvError):
    """There is no such store or version."""


class RefusedError(NightkvError):
    """The store's state does not allow the command. Nothing was changed."""


class StorageError(NightkvError, OSError):
    """A disk or an object store could not be reached, or refused a request."""


def is_out_of_room(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
