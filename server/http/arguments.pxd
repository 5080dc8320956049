cimport cython

@cython.locals(arguments=dict, is_escaped=bint, pair=bytes)
cpdef dict parse_query(bytes query)

cdef bytes _unescaped(bytes text)

@cython.locals(name=bytes)
cpdef check_known(dict arguments, frozenset known)

cpdef wanted_by(dict arguments, frozenset known)
cpdef bytes single(dict arguments, bytes name)
cpdef count(dict arguments, bytes name, long least, long most)
