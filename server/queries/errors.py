import logging

from ...store import LimitError, NightkvError, NotFoundError
from .limits import BATCH_KEYS

log = logging.getLogger("nightkv")


class ArgumentError(LimitError, ValueError):
    """An argument makes no sense."""


class NoFieldsError(ArgumentError):
    """The value is no JSON object."""


class TooLargeError(LimitError):
    """A query asks for too much at once."""


class NoListsError(NotFoundError):
    """The version has no such list of recommendations."""


class Deferred(Exception):
    """The answer would take long to make, or much memory to hold. Ask again with `allow_large`."""


def too_many_keys() -> TooLargeError:
    return TooLargeError(f"a lookup takes at most {BATCH_KEYS:,} keys or fields")


def reported(error: Exception, store: str) -> str:
    """Log a query's failure, and give what its caller may be told."""
    foreseen = isinstance(error, NightkvError | OSError)
    log.error("%s: %s", store, error, exc_info=not foreseen)
    return str(error) if foreseen else "the server's log has the cause"
