"""A reply in the making, in any protocol, and the one rule for how large it may get."""

import cython
from cython.cimports.nightkv.store.table.raw import i64

from ...store.table.buffer import Buffer
from ...store.table.values import Value
from . import limits
from .errors import Deferred, NoFieldsError, TooLargeError

_LIGHT_BYTES = cython.declare(i64, limits.LIGHT_REPLY_BYTES)
_MOST_BYTES = cython.declare(i64, limits.BATCH_REPLY_BYTES)


@cython.cclass
class Reply(Buffer):
    """Point `value` at a key's, `admit` what is to be written of it, and write that."""

    value: Value
    allow_large: cython.bint  # if so, no reply is too large to make now
    _values: i64
    _values_size: i64

    def __init__(self, allow_large: bool = False) -> None:
        super().__init__()
        self.value = Value()
        self.allow_large = allow_large

    @cython.cfunc
    @cython.exceptval(check=False)
    def begin(self) -> cython.void:
        """The limits hold for what is written from here on."""
        self._values = 0
        self._values_size = 0

    @cython.cfunc
    def admit(self, size: i64) -> None:
        self._values += 1
        self._values_size += size
        if self._values_size <= _LIGHT_BYTES:
            return
        if self._values_size > _MOST_BYTES and self._values > 1:
            raise TooLargeError(f"the values exceed {_MOST_BYTES:,} bytes: ask for fewer")
        if not self.allow_large:
            raise Deferred

    @cython.cfunc
    def open_object(self, is_json: cython.bint) -> None:
        """Ready `value` to be read member by member."""
        if self.value.size > _LIGHT_BYTES and not self.allow_large:
            raise Deferred
        if not (is_json and self.value.open_object()):
            raise NoFieldsError("the value is not a JSON object, so it has no fields")
