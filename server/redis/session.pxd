cimport cython

from .reading cimport Reading
from .replies cimport strings

cdef Py_ssize_t _ENOUGH, _KEYS_AT_ONCE
cdef dict _ARITIES


@cython.final
cdef class Session:
    cdef readonly object peer
    cdef public list commands
    cdef public Py_ssize_t done
    cdef public object later
    cdef bytes _ready
    cdef list _queued
    cdef Py_ssize_t _queued_bytes, _queued_memory
    cdef bint _is_spoilt

    @cython.locals(replies=list, size=Py_ssize_t, reply=bytes)
    cpdef bytes answer(self, dict readings)

    cpdef bint is_through(self)
    cpdef bint is_within_transaction(self)
    cpdef Py_ssize_t queued_memory(self)

    @cython.locals(commands=list, words=list, end=Py_ssize_t)
    cdef list _gets(self)

    @cython.locals(reading=Reading)
    cdef Reading _reading(self, dict readings)

    @cython.locals(words=list)
    cdef bytes _next(self, dict readings)

    cdef _check(self, bytes name, list words)

    @cython.locals(reading=Reading)
    cdef bytes _now_or_later(self, function, list words, dict readings)


@cython.locals(session=Session, runs=list, gets=list, count=Py_ssize_t, reading=Reading, own=Reading)
cpdef answer_gets(list sessions, dict readings)

@cython.locals(session=Session, commands=list, gets=list, found=list, words=list, at=Py_ssize_t, size=Py_ssize_t)
cdef _answer_runs(Reading reading, list runs)

cdef bytes _settled(Reading reading, function, list words, bint again)
