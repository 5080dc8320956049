cimport cython
from libc.stdint cimport int64_t as i64, uint32_t as u32

from ..table cimport raw

ctypedef u32 *Uints

cdef i64 _START


cdef class ModelRecords:
    cdef readonly object tables
    cdef public object map
    cdef readonly i64 items, at, size
    cdef list _maps
    cdef object _name, _memory
    cdef i64 *_places

    @cython.locals(table=i64, end=i64)
    cpdef bint find(self, bytes key) except -1

    cpdef i64 number(self, bytes item) except -2

    @cython.locals(slot=i64, count=i64, table=i64)
    cdef i64 seek(self, i64 kind, i64 item) except -1

    @cython.locals(place=i64)
    cpdef expect(self, i64 kind, i64 item)

    @cython.locals(numbers=Uints, place=i64)
    cpdef int check_items(self, i64 at, i64 count) except -1

    cpdef int check(self, bint holds) except -1
