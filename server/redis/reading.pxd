cimport cython

from ...store.table cimport raw
from ..worker.meter cimport spend, tally


@cython.final
cdef class Source:
    cdef readonly object store, live, meter
    cdef readonly bytes prefix

    cpdef snapshot(self)


@cython.final
cdef class Reading:
    cdef readonly object worker, caller, protocol
    cdef readonly bint allow_large
    cdef str _only
    cdef dict _sources
    cdef Source _latest
    cdef list _used, _found

    @cython.locals(twin=Reading)
    cpdef Reading allowing_large(self)

    @cython.locals(source=Source)
    cpdef Source source(self, bytes key)

    @cython.locals(source=Source, colon=Py_ssize_t)
    cdef Source _named_by(self, bytes key)

    @cython.locals(source=Source, own=list, prefix=bytes, skipped=Py_ssize_t, name=bytes)
    cpdef list values(self, list names)

    @cython.locals(source=Source)
    cpdef settle(self, list commands, size, started, int status)

    cpdef discard(self)
