cimport cython

cdef list _HEADS

@cython.locals(parts=list, value=bytes)
cpdef bytes strings(list values, protocol, bytes head=*)
cpdef bytes array(list values, protocol)
