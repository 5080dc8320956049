cimport cython

from ...store.table cimport raw

cdef list _HEADS

cdef bytes _head_of(bytes value)

@cython.locals(null=bytes, value=bytes, size=Py_ssize_t, at=Py_ssize_t, target=cython.p_uchar)
cpdef bytes strings(list values, protocol, bytes head=*)
cpdef bytes array(list values, protocol)
