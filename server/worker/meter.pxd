cimport cython

@cython.locals(nones=Py_ssize_t, value=object)
cpdef tally(list meter, list found)

cpdef spend(list meter, requests, nanoseconds)
