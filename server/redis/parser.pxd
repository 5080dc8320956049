cimport cython
from libc.stdint cimport int64_t as i64

from ...store.table cimport raw

cdef i64 _COMMAND_BYTES, _INLINE_BYTES, _MOST_WORDS, _MOST_COMMANDS, _DIGITS
cdef i64 _UNFINISHED, _MALFORMED


@cython.final
cdef class Parser:
    cdef readonly str fault
    cdef readonly i64 unread
    cdef object _chunks
    cdef bytes _data
    cdef list _words
    cdef i64 _at, _needed, _left, _size

    cpdef feed(self, bytes data)
    cpdef bint has_more(self) noexcept
    cpdef bint is_within_command(self) noexcept
    cpdef i64 size(self) noexcept

    @cython.locals(commands=list, start=i64)
    cpdef list take(self)

    cdef _refill(self)

    @cython.locals(count=i64, end=i64)
    cdef _array(self)

    @cython.locals(data=bytes, size=i64, start=i64, end=i64)
    cdef _word(self)

    @cython.locals(data=bytes, number=i64, first=i64, at=i64, is_negative=bint)
    cdef (i64, i64) _number(self) noexcept

    @cython.locals(end=i64, line=bytes)
    cdef _inline(self)
