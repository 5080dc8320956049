cimport cython

from ...store.table cimport raw

cdef Py_ssize_t _PLAIN_BYTES
cdef object _PLAIN_GET, _match_tracing


@cython.final
cdef class Bypass:
    cdef list _admitted
    cdef bytes _latest

    @cython.locals(headers=bytes)
    cpdef tuple take(self, bytes data)

    @cython.locals(at=Py_ssize_t, end=Py_ssize_t, place=Py_ssize_t, stretch=bytes)
    cdef bint _are_admitted(self, bytes headers)
