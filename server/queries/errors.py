from ...store import LimitError, NotFoundError


class ArgumentError(LimitError, ValueError):
    """An argument makes no sense."""


class TooLargeError(LimitError):
    """A query asks for too much at once."""


class NoListsError(NotFoundError):
    """The version has no such list of recommendations."""


class Heavy(Exception):
    """The answer would take long to make, or much memory to hold. Ask again with `patient`."""
