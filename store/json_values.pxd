cimport cython

cdef object _encode

@cython.locals(value=bytes)
cpdef bytes values_as_json(list values, value_type)

@cython.locals(parts=list, key=bytes, value=bytes, is_json=bint, is_text=bint)
cpdef bytes pairs_as_json(pairs, value_type, bytes between)
