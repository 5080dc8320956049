cimport cython

from .reading cimport Reading
from .replies cimport strings

cdef Py_ssize_t _ENOUGH
cdef dict _ARITIES


@cython.final
cdef class Session:
    cdef readonly object peer
    cdef public list commands
    cdef public Py_ssize_t done
    cdef public object later
    cdef Reading _reading
    cdef list _queued
    cdef Py_ssize_t _queued_bytes
    cdef bint _is_spoilt

    @cython.locals(replies=list, size=Py_ssize_t, reply=bytes)
    cpdef bytes answer(self)

    cdef Reading _read(self)

    @cython.locals(names=list, commands=list, words=list, place=Py_ssize_t, reading=Reading)
    cdef bytes _run_of_gets(self)

    @cython.locals(words=list)
    cdef bytes _next(self)

    cdef _check(self, bytes name, list words)

    @cython.locals(reading=Reading)
    cdef bytes _now_or_later(self, function, list words)


cdef bytes _settled(Reading reading, function, list words, bint again)
